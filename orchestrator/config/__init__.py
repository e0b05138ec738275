"""A run's typed config (`schema`), and building one from presets, YAML and flags (`loading`)."""
