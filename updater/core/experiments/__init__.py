"""Experiments: who takes part (`roster`), their totals over time (`periods`), what those show (`look`), and how it is
told (`report`, `sentences`). An experiment with `each` is many *tests*; one without is a single test."""

from updater.core.experiments.experiment import Experiment

__all__ = ["Experiment"]
