"""Alerts: a parameter is past a threshold, has changed or spiked, burns an error budget, or has no events."""

from updater.config import AlertConfig
from updater.monitors.alerts.absent import AbsentAlert
from updater.monitors.alerts.base import Alert
from updater.monitors.alerts.budget import BudgetAlert
from updater.monitors.alerts.change import ChangeAlert
from updater.monitors.alerts.quantile import QuantileAlert
from updater.monitors.alerts.rate import RateAlert
from updater.monitors.alerts.spike import SpikeAlert
from updater.monitors.alerts.threshold import ThresholdAlert
from updater.state.stream import Stream

__all__ = ["Alert", "make_alert"]


def make_alert(config: AlertConfig, stream: Stream) -> Alert:
    if config.quantile:
        return QuantileAlert(config, stream)
    kinds: dict[str, type[Alert]] = {
        "threshold": RateAlert if stream.config.per else ThresholdAlert,
        "change": ChangeAlert,
        "spike": SpikeAlert,
        "absent": AbsentAlert,
        "budget": BudgetAlert,
    }
    return kinds[config.kinds[0]](config, stream)
