"""Alerts: a parameter is past a threshold, or has changed."""

from updater.config import AlertConfig
from updater.monitors.alerts.base import Alert
from updater.monitors.alerts.change import ChangeAlert
from updater.monitors.alerts.rate import RateAlert
from updater.monitors.alerts.threshold import ThresholdAlert
from updater.state.stream import Stream

__all__ = ["Alert", "make_alert"]


def make_alert(config: AlertConfig, stream: Stream) -> Alert:
    if config.change:
        return ChangeAlert(config, stream)
    return RateAlert(config, stream) if stream.config.per else ThresholdAlert(config, stream)
