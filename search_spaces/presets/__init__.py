"""Presets: one YAML file each, holding what differs from the config's defaults."""

from pathlib import Path

PRESETS = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.yaml"))}
