"""Photographs with no options: features, junk and copies, beside their simplest rivals."""
