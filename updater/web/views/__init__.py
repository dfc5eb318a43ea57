"""What each page of the dashboard shows, as plain values. The report of a replay is made of the same."""

from updater.web.views.alerts import alert_view, alerts_view
from updater.web.views.choice import Choice
from updater.web.views.experiment import experiment_view
from updater.web.views.overview import overview
from updater.web.views.stream import stream_view

__all__ = ["Choice", "alert_view", "alerts_view", "experiment_view", "overview", "stream_view"]
