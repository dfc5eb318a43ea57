"""Alerts: a parameter is past a threshold, or has changed."""

from updater.config import AlertConfig
from updater.core.alerts.base import Alert
from updater.core.alerts.change import ChangeAlert
from updater.core.alerts.rate import RateAlert
from updater.core.alerts.threshold import ThresholdAlert
from updater.core.stream import Stream

__all__ = ["Alert", "make_alert"]


def make_alert(config: AlertConfig, stream: Stream) -> Alert:
    if config.change:
        return ChangeAlert(config, stream)
    return RateAlert(config, stream) if stream.config.per else ThresholdAlert(config, stream)
