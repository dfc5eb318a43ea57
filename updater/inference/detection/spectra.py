"""From the variance between neighbouring blocks of each length to φ, by weighing a fixed set of models.

Each model is independent noise of any size, plus nothing, or bursts of some size and duration, or a smooth drift. A
rise over the short lengths, which have many pairs, thus foretells the long ones. φ is the posterior's geometric mean.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from updater.arrays.types import Array, Floats, Ints

LENGTHS = 11
BLOCKS = 2 ** np.arange(LENGTHS)  # steps
WORTH_OF_PAIR = 2 / 3  # in degrees of freedom, since pairs overlap
DOUBT = 1 / 8  # what a unit of the models' variance in ln φ adds to 1 / freedom; set by simulation

BURST_STEPS = 2.0 ** np.arange(7)
BURST_SIZES = np.array([1, 2, 4, 8, 16, 32, 64, 128, 512, 4096])  # their long-run variance, over that of the noise
DRIFT_STEPS = 2 ** np.arange(5, 10.5, 0.5)  # the length of block at which the drift has DRIFT_SIZE
DRIFT_SIZE = 4
PRIOR = {"noise": 0.898, "bursts": 0.1, "drift": 0.002}


class Models(NamedTuple):
    """A column for each model. Tables have a row for each length, and are relative to the noise."""

    log_prior: Floats
    ratios: Floats
    log_factors: Floats
    drift: Floats


def fit(ratios: Floats, pairs: Floats, steps: Ints, longest: Ints) -> tuple[Floats, Floats, Floats]:
    """φ - 1 for blocks of the `longest` length, its degrees of freedom, and the drift.

    Each length's ratio of variance to the model's is taken as a scaled χ².
    """
    models = _models()
    worth = pairs * WORTH_OF_PAIR
    total = np.maximum(worth.sum(axis=1, keepdims=True), 1e-9)
    squares = np.vecmat(worth * ratios, 1 / models.ratios)  # not @, which may start threads
    noise = np.maximum(squares / total, 1)
    log_noise = np.log(noise)
    log_weight = models.log_prior - (squares / noise + total * log_noise + np.vecmat(worth, np.log(models.ratios))) / 2
    weight = np.exp(log_weight - log_weight.max(axis=1, keepdims=True))
    weight /= weight.sum(axis=1, keepdims=True)
    log_factor = log_noise + models.log_factors[longest]
    mean = (weight * log_factor).sum(axis=1)
    variance = (weight * (log_factor - mean[:, None]) ** 2).sum(axis=1)
    # Steps without events make no pairs, but they do say that the series has no bursts to speak of.
    seen = 2 * WORTH_OF_PAIR * steps
    variance *= np.minimum(10 * pairs[:, 0] / np.maximum(steps, 1), 1)
    return np.expm1(mean), seen / (1 + seen * DOUBT * variance), (weight * models.drift).sum(axis=1)


@cache
def _models() -> Models:
    steps = BLOCKS[:, None]
    carried = np.exp(-1 / BURST_STEPS)  # from one step of a burst to the next

    def variance_of_sum(steps: Array) -> Array:
        """Of autoregressive bursts whose long-run variance is 1 a step."""
        return np.asarray(steps - 2 * carried * (1 - carried**steps) / (1 - carried**2))

    shown = (4 * variance_of_sum(steps) - variance_of_sum(2 * steps)) / (2 * steps)
    kinds = {
        "noise": np.zeros((LENGTHS, 1)),
        "bursts": (shown[:, :, None] * BURST_SIZES).reshape(LENGTHS, -1),
        "drift": DRIFT_SIZE * (steps / DRIFT_STEPS) ** 3,
    }
    prior = np.concatenate([np.full(added.shape[1], PRIOR[kind] / added.shape[1]) for kind, added in kinds.items()])
    ratios = 1 + np.hstack(list(kinds.values()))
    drift = np.append(np.zeros(len(prior) - len(DRIFT_STEPS)), 1 / DRIFT_STEPS)
    # A drifting level is remembered only so long, and so only that much of its drift is noise.
    return Models(np.log(prior), ratios, np.log(np.where(drift > 0, np.minimum(ratios, 1 + DRIFT_SIZE), ratios)), drift)
