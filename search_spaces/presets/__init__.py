"""Presets: one YAML file each, with what differs from the config's defaults or the file it `extends`.

An adjustment is laid over the preset, and under the user's own settings, when its case applies.
"""

from pathlib import Path

PAPER = "paper-"
PRESETS = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.yaml"))}
ADJUSTMENTS = {file.stem: file for file in Path(__file__).parent.glob("adjustments/*.yaml")}
