"""TOML to typed settings, and the messages for mistakes."""

from updater.config.load import ConfigError, load_config, parse_config
from updater.config.settings import (
    AccessConfig,
    AlertConfig,
    Config,
    DaemonConfig,
    ExperimentConfig,
    MetricConfig,
    Source,
    StreamConfig,
)

__all__ = [
    "AccessConfig",
    "AlertConfig",
    "Config",
    "ConfigError",
    "DaemonConfig",
    "ExperimentConfig",
    "MetricConfig",
    "Source",
    "StreamConfig",
    "load_config",
    "parse_config",
]
