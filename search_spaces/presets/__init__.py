"""Presets: one YAML file each, holding what differs from the config's defaults.

An adjustment is laid over the preset, and under the user's own settings, when its case applies.
"""

from pathlib import Path

PRESETS = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.yaml"))}
ADJUSTMENTS = {file.stem: file for file in Path(__file__).parent.glob("adjustments/*.yaml")}
