"""Experiments: how events reach them (`feeds`; with metrics `join`, `metrics`, `waiting`), who takes part (`roster`),
their totals over time (`tally`, `periods`), what those show (`look`, `guardrail`, `checks`), what is decided and when
(`verdicts`, `life`), and how it is told (`figures`, `mean_figures`, `segments`, `report`, `sentences`).

An experiment with `each` is many *tests*; one without is a single test.
"""

from updater.monitors.experiments.experiment import Experiment

__all__ = ["Experiment"]
