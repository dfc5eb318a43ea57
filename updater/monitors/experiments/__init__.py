"""Experiments: who takes part (`roster`), their totals over time (`tally`, `periods`), what those show (`look`,
`checks`), what is decided (`verdicts`), and how it is told (`figures`, `report`, `sentences`).

An experiment with `each` is many *tests*; one without is a single test.
"""

from updater.monitors.experiments.experiment import Experiment

__all__ = ["Experiment"]
