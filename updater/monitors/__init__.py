"""Alerts and experiments: each follows one stream, and decides things about it."""

# Each is loaded when a config first has one.
__lazy_modules__ = ["updater.monitors.alerts", "updater.monitors.experiments"]

from typing import Any

from updater.config import AlertConfig, ExperimentConfig
from updater.monitors.alerts import make_alert
from updater.monitors.experiments import Experiment
from updater.state.monitor import Monitor
from updater.state.stream import Stream


def make_monitor(config: ExperimentConfig | AlertConfig, stream: Stream) -> Monitor[Any]:
    return Experiment(config, stream) if isinstance(config, ExperimentConfig) else make_alert(config, stream)
