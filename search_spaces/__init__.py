"""Typed search spaces for the two stages, and the presets."""
