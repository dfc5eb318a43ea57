"""Evidence that a variant's mean for each user differs from its control's, however heavy the tails.

For a supposed lift t, every user has a value whose mean is the same in both arms if t is true. The score U(t) adds up
the periods' differences of that mean, each weighted by n m / (n + m), as for rates. The usual variance fails on revenue
with an uneven split: until the small arm has had a large order, it looks both worse and precise. So V(t) measures from
the mean of both arms, and is at least a third of the arms' own variance plus two thirds of the pooled one. The thirds
are those of Delyon (2009), "Exponential inequalities for sums of weakly dependent variables".

A user's value is linear in t, so each variance is a quadratic in t. It is held as the 2 × 2 matrix of a form in (1, t).
"""

import numpy as np

from updater.arrays.types import Floats
from updater.inference.experiments.evidence import Evidence, _mixture_lines
from updater.inference.numerics import TINY, floats, quietly

CONTROL, VARIANT = 0, 1
Y, X = 0, 1
ONE_PLUS_LIFT = np.array([[1, 0.5], [0.5, 0]])
ROUNDING = 1e-14  # the share of a sum of squares that may be rounding error, and so is never taken for precision
# A mean of zero gives lifts no scale, which would leave the mixture blind. So the mean counts as at least this many
# standard deviations, which is what a rate of 1 in 10,000 has.
LEAST_MEAN = 0.01


class _Moments:
    """Of the periods in which both arms have users.

    The last axes are (pairs, arms, periods). Any for y and x come first, since numpy is slow on a short last axis.
    """

    def __init__(self, sums: Floats) -> None:
        shared = (sums[:, CONTROL, 0] > 0) & (sums[:, VARIANT, 0] > 0)
        users, y, yy, x, xx, xy = sums.transpose(2, 0, 1, 3) * shared[:, None]
        self.users: Floats = users
        self.size: Floats = users[:, CONTROL] + users[:, VARIANT]
        self.shares: Floats = users / (self.size[:, None] + TINY)
        self.weights: Floats = users[:, CONTROL] * self.shares[:, VARIANT]
        self.weight: Floats = self.weights.sum(axis=1)
        self.totals: Floats = np.array([y, x])
        self.means: Floats = self.totals / (users + TINY)
        mean_y, mean_x = self.means
        scatter_y = np.maximum(yy - y * mean_y, 0) + ROUNDING * np.abs(yy)
        scatter_x = np.maximum(xx - x * mean_x, 0) + ROUNDING * np.abs(xx)
        cross = xy - y * mean_x
        self.scatter: Floats = np.array([[scatter_y, cross], [cross, scatter_x]])

    def weighted(self, values: Floats) -> Floats:
        """Each arm's mean of the periods' values. Both arms have the same weights, so a ramp cannot fake a lift."""
        total: Floats = np.vecdot(values, self.weights[:, None])
        return floats(total / (self.weight[:, None] + TINY))

    def slope(self) -> Floats:
        """The regression of y on x within periods, over both arms together."""
        gap = self.means[:, :, VARIANT] - self.means[:, :, CONTROL]
        between = self.weights * gap[X] * gap
        within = self.scatter[X].sum(axis=2)
        products = (within + between).sum(axis=2)
        return floats(products[Y] / (products[X] + TINY))

    def variances(self, terms: Floats) -> Floats:
        """The candidates for V(t), shaped (3, pairs, 2, 2). A user's value is (1, t) · terms · (y, x)."""
        of_y, of_x = terms[:, Y], terms[:, X]
        means = of_y * self.means[Y] + of_x * self.means[X]
        gap = means[:, :, VARIANT, None] - means[:, :, CONTROL, None]
        others = self.shares[:, ::-1] ** 2
        with_y, with_x = of_y * self.scatter[Y, :, None] + of_x * self.scatter[X, :, None]
        about_own_mean = with_y[:, None] * of_y + with_x[:, None] * of_x
        squares = about_own_mean + self.users * others * (gap[:, None] * gap)
        freedom = np.maximum(self.size - 1, 1)[:, None]
        pooling = self.weights[:, None] / freedom
        own = np.vecdot(squares, others * (self.size[:, None] / freedom)).sum(axis=-1)
        pooled = np.vecdot(squares, pooling).sum(axis=-1)
        # Those two take a lift as scaling every value, so an arm of all zeros would rule out every lift but -100%.
        # If a lift means more buyers instead, the pooled part grows with 1 + t, as it does for counts.
        unexplained = self.scatter[Y, Y] - self.scatter[X, Y] ** 2 / (self.scatter[X, X] + TINY)
        within = np.vecdot(terms[0, Y] ** 2 * unexplained, pooling).sum(axis=-1)
        as_counts = ONE_PLUS_LIFT[..., None] * within
        return np.array([own, (own + 2 * pooled) / 3, 2 * as_counts / 3]).transpose(0, 3, 1, 2)


def _plain(moments: _Moments) -> tuple[Floats, Floats]:
    """Each arm's mean, and the terms of a user's value: (1 + t) y in the control, and y in the variant."""
    terms = np.zeros(moments.scatter.shape)
    terms[0, Y] = 1
    terms[1, Y, :, CONTROL] = 1
    return moments.weighted(moments.means[Y]), terms


def _adjusted(moments: _Moments) -> tuple[Floats, Floats]:
    """The same, less what the covariate x predicts (CUPED: Deng, Xu, Kohavi and Walker, 2013)."""
    means, terms = _plain(moments)
    slope = moments.slope()
    x = moments.means[X]
    imbalance = x - (moments.shares * x).sum(axis=1, keepdims=True)
    terms[0, X] = -slope[:, None, None]
    # The mean of x over both arms is itself uncertain, which matters once the control is scaled.
    terms[1, X] = -(slope[:, None] * moments.shares[:, VARIANT])[:, None]
    return means - slope[:, None] * moments.weighted(imbalance), terms


def _linearised(moments: _Moments) -> tuple[Floats, Floats]:
    """The same for Σy / Σx, by the delta method: y - R x over the arm's mean x, with R from both arms."""
    means, terms = _plain(moments)
    totals = moments.totals.sum(axis=-1)
    denominator = totals[X].sum(axis=1) + TINY
    terms[0, X] = -(totals[Y].sum(axis=1) / denominator)[:, None, None]
    terms[1, X] = -(totals[Y, :, CONTROL] / denominator)[:, None, None]
    mean_x = moments.weighted(moments.means[X])
    scale = np.where((mean_x > 0).all(axis=1, keepdims=True), 1 / mean_x, 0)
    return means * scale, terms * scale[..., None]


class MeanEvidence(Evidence):
    """Of many pairs at once. `sums` is shaped (pairs, 2, 6, periods): control and variant; n, Σy, Σy², Σx, Σx² and Σxy.

    With `ratio` the metric is Σy / Σx. With `covariate` it is the mean of y, and x only reduces the variance.
    A lift is the difference over the size of the control's mean, so it has the difference's sign even if that mean is
    negative. A ratio is one more than a lift. `dispersion` multiplies each pair's variance.
    """

    @quietly
    def __init__(
        self, sums: Floats, ratio: bool = False, covariate: bool = False, dispersion: Floats | float = 1.0
    ) -> None:
        moments = _Moments(sums)
        estimate = _linearised if ratio else _adjusted if covariate else _plain
        means, terms = estimate(moments)
        terms[1] *= np.where(means[:, CONTROL] < 0, -1.0, 1.0)[:, None, None]
        weight = moments.weight
        self._forms = moments.variances(terms) * np.reshape(dispersion, (-1, 1, 1))
        self._variance = np.maximum(self._forms[..., 0, 0].max(axis=0), 0)
        self._control = weight * np.abs(means[:, CONTROL])
        self._least_lift = np.where((moments.totals[Y] < 0).any(axis=(1, 2)), -np.inf, -1)

        self.difference: Floats = means[:, VARIANT] - means[:, CONTROL]
        self.variance: Floats = np.where(self._variance > 0, self._variance / weight**2, np.inf)
        self.score = weight * self.difference

        users = moments.users.sum(axis=2)
        mean = np.vecdot(means, users) / (users.sum(axis=1) + TINY)
        information = np.maximum(mean**2 / self.variance, LEAST_MEAN**2 * weight)
        self.information = np.where(self._variance > 0, information, 0)
        self._square = self.standard_score() ** 2
        self._slope, self._intercept = _mixture_lines(self.information)
        self.log_e = self._log_e(self._square)

    @quietly
    def z(self, ratio: Floats | float) -> Floats:
        """The standard score against a supposed ratio of variant to control, or 0 where nothing is known."""
        lift = ratio - 1
        forms = self._forms
        variances = forms[..., 0, 0] + lift * (2 * forms[..., 0, 1] + lift * forms[..., 1, 1])
        variance = variances.max(axis=0)
        return np.where(variance > 0, (self.score - lift * self._control) / np.sqrt(variance), 0)

    @quietly
    def present_lift(self) -> Floats:
        """The lift at which U is zero."""
        return self.score / self._control

    @quietly
    def lifts_within(self, bound: Floats | float) -> Floats:
        """The ends of the lifts whose |z| is under the bound. U(t)² = bound² V(t) is a quadratic (Fieller, 1954)."""
        forms = self._forms * np.reshape(np.square(bound), (-1, 1, 1))
        a = self._control**2 - forms[..., 1, 1]
        b = self._control * self.score + forms[..., 0, 1]
        c = self.score**2 - forms[..., 0, 0]
        root = np.sqrt(np.maximum(b * b - a * c, 0))
        middle = np.where(root > 0, b / a, self.present_lift())  # A candidate with no roots adds nothing.
        lower = np.where(a > 0, middle - root / a, -np.inf).min(axis=0)
        upper = np.where(a > 0, middle + root / a, np.inf).max(axis=0)
        if (a <= 0).any():
            # If the control's mean may be zero, the lifts have no end on the side of the difference. They still have
            # one on the other side once zero is ruled out, at the root nearest to zero.
            one_sided = (a <= 0).any(axis=0) & (c > 0).all(axis=0)
            nearest = c / (b + np.sign(self.score) * root)
            lower = np.where(one_sided & (self.score > 0), _nearest_above_zero(nearest), lower)
            upper = np.where(one_sided & (self.score < 0), -_nearest_above_zero(-nearest), upper)
        is_unknown = self.information == 0
        lower[is_unknown] = -np.inf
        upper[is_unknown] = np.inf
        return np.array([np.maximum(lower, self._least_lift), upper]).T


def _nearest_above_zero(roots: Floats) -> Floats:
    """The least positive root of each pair, or 0 if it has none."""
    least = np.where(roots > 0, roots, np.inf).min(axis=0)
    return np.where(np.isfinite(least), least, 0)
