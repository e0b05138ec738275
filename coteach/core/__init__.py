"""What every other package stands on: errors, settings, paths, stored files and their migrations."""
