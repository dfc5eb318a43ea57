"""A test with a planned size, which needs far less traffic than one that must be able to run for ever.

The score is held against a constant bound up to the planned size: the design of O'Brien and Fleming (1979), watched
continuously. Size is measured in information, mean² / variance of the difference, so no base rate has to be known.
For a rate p that is (Σ w p)² / V. It is larger, by 1 / (1 - p)², than the information by which `Evidence` scales its
mixture, which is about the log odds.
"""

import math
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from updater.arrays.types import Floats, Ints
from updater.inference.numerics import floats, quietly
from updater.inference.search import secant

MIXTURE_SHARE = 0.1  # of alpha, which is left to the mixture because that catches a gross break sooner
# A path that is looked at only now and then gets past the bound unseen, as if that were further off by 0.583 standard
# deviations of a step (Siegmund, 1985, "Sequential Analysis"). The size allows for this, for a test with 100 looks.
OVERSHOOT = 0.583 / math.sqrt(100)


class Design:
    """For a relative lift of `effect`, found with chance `power`.

    `alpha` is all that one comparison may spend, on both sides. The bound takes most of it, and the mixture is to be
    held against `mixture_alpha`, which is the rest.

    >>> design = Design(0.05, 0.8, 0.05)
    >>> round(design.critical, 4), round(design.drift, 4), round(design.information)
    (2.2818, 2.9872, 3749)
    """

    def __init__(self, effect: float, power: float, alpha: float) -> None:
        self.effect = effect
        self.power = power
        self.mixture_alpha = MIXTURE_SHARE * alpha
        # By reflection, a path crosses a level twice as often as it ends beyond it. There are two sides.
        self.critical = float(-ndtri((alpha - self.mixture_alpha) / 4))

    @cached_property
    def drift(self) -> float:
        """The expected z at the planned size that gives the power."""

        def move(_: Ints, drift: Floats) -> Floats:
            return self.power - self.chance_decided(drift, 1.0)

        start = self.critical + ndtri([self.power])
        return float(secant(move, start, np.array([1e-10]))[0])

    @property
    def information(self) -> float:
        """The planned size."""
        return (self.drift / math.log1p(self.effect)) ** 2

    @quietly
    def bound(self, information: Floats | float) -> Floats:
        """The |z| that decides at this information. It is infinite at none."""
        return floats(self.critical * np.sqrt(np.maximum(self.information / floats(information), 1)))

    def mean_progress(self) -> float:
        """The share of the planned size at which a test ends on average, if the lift is `effect`."""
        midpoints = (np.arange(1000) + 0.5) / 1000
        return float(1 - self.chance_decided(self.drift, midpoints).mean())

    def chance_decided(self, drift: Floats | float, progress: Floats | float) -> Floats:
        """The chance that Brownian motion with this drift has reached the bound by this share of the planned size."""
        spread = np.sqrt(progress)
        level = self.critical + OVERSHOOT
        beyond = ndtr((drift * progress - level) / spread)
        log_returned = 2 * level * drift + log_ndtr((-drift * progress - level) / spread)
        return floats(beyond + np.exp(log_returned))
