"""The typed config (`schema`), and building one from presets, YAML and flags (`loading`)."""

from orchestrator.config.loading import load_config
from orchestrator.config.schema import Config

__all__ = ["Config", "load_config"]
