"""Any two arms of a test, compared within the periods that they share.

The first arm is the control, if there is one. Verdicts come from its pairs. The pairs of two variants say which of
several winners is the better, since their lifts over the control may come from different periods.
"""

from functools import cached_property

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.inference.experiments import overdispersion
from updater.inference.experiments.cells import EVENTS, TRIALS, is_bounded, pairs_of
from updater.inference.experiments.evidence import Evidence, Pairs
from updater.inference.experiments.means import MeanEvidence
from updater.inference.numerics import TINY, quietly


class Matchups:
    """Tests with the same number of arms, from their cells.

    `concurrent` is shaped (tests, arms, arms), and says which arms ran at the same time. Pooling sparse periods must
    not bring together any others. `pairs` and the figures of overdispersion have a row for each variant of each test.
    """

    def __init__(self, cells: Floats, concurrent: Flags) -> None:
        self._cells = cells
        self.bounded = is_bounded(cells)
        self.tests, self.arms = cells.shape[:2]
        self.met = _have_met(cells[:, :, TRIALS], concurrent)
        pairs = pairs_of(cells)
        # Arms that took turns within a merged period are both present in it, but their pair is empty.
        with_control = self.met[:, 0, 1:] & (pairs.n > 0).any(axis=1).reshape(self.tests, -1)
        self.met[:, 0, 1:] = self.met[:, 1:, 0] = with_control
        self.pairs = pairs if with_control.all() else Pairs(*(part * with_control.reshape(-1, 1) for part in pairs))

        of_records = np.ones(with_control.size)
        records_are_overdispersed = np.zeros(with_control.size, bool)
        if not self.bounded:
            of_records, records_are_overdispersed = overdispersion.between_records(cells, self.pairs)
        of_periods = overdispersion.between_periods(self.pairs, self.bounded, of_records)
        self.scatters_between_periods: Flags = of_periods > 1
        # The verdict allows for all that was measured. Posterior figures allow only for what is not chance.
        self.dispersion: Floats = of_records * of_periods
        self.significant_dispersion: Floats = np.where(
            records_are_overdispersed | self.scatters_between_periods, self.dispersion, 1.0
        )

    @cached_property
    def evidence(self) -> Evidence:
        """Of each variant against its control."""
        return Evidence(self.pairs, self.bounded, self.dispersion)

    @quietly
    def information(self) -> Floats:
        """The squared rate over the variance of the difference, in which a planned size is measured."""
        if not self.bounded:
            return self.evidence.information
        a, n, b, m = self.pairs
        weights = self.pairs.weights()
        rate = np.vecdot(weights, (a + b) / (n + m + TINY))
        variance = self.evidence.information * self.dispersion**2
        return np.where(variance > 0, rate**2 / variance, 0)

    @property
    def totals_say_all(self) -> bool:
        """Whether there is only one period, and nothing in it is overdispersed."""
        return self._cells.shape[3] == 1 and not (self.significant_dispersion > 1).any()

    def totals(self) -> tuple[Floats, Floats]:
        """Each arm's events and trials over all periods."""
        return self._cells[:, :, EVENTS].sum(axis=2), self._cells[:, :, TRIALS].sum(axis=2)

    def against(self, reference: Ints) -> Pairs:
        """A row for each arm of each test, with that test's reference arm in the control's place.

        The reference's own row is empty.
        """
        tests = np.arange(self.tests)
        rates, sizes = self._aligned
        shared = (sizes[tests, reference, None] > 0) & (sizes > 0) & self.met[tests, reference, :, None]
        shared[tests, reference] = False
        n = sizes[tests, reference, None] * shared
        m = sizes * shared
        found = np.array([rates[tests, reference, None] * n, n, rates * m, m])
        # The control's own pairs are exact even in merged periods, so they replace the rows that involve it.
        exact = np.array(self.pairs).reshape(4, self.tests, self.arms - 1, -1)
        of_control, of_variant = np.flatnonzero(reference == 0), np.flatnonzero(reference > 0)
        found[:, of_control, 1:] = exact[:, of_control]
        found[:, of_variant, 0] = exact[:, of_variant, reference[of_variant] - 1][[2, 3, 0, 1]]
        return Pairs(*found.reshape(4, self.tests * self.arms, -1))

    def evidence_against(self, reference: Ints) -> Evidence:
        """For the rows of `against`."""
        return Evidence(self.against(reference), self.bounded, dispersion_against(reference, self.dispersion))

    @cached_property
    def _aligned(self) -> tuple[Floats, Floats]:
        """Rates and sizes, shaped (tests, arms, periods).

        A merged period keeps each variant's true difference from the control, which its plain totals may not show. So
        a variant's rate is the control's plus that difference. In any other period this is simply its own rate.
        """
        trials = self._cells[:, :, TRIALS]
        rates = self._cells[:, :, EVENTS] / (trials + TINY)
        a, n, b, m = (part.reshape(self.tests, self.arms - 1, -1) for part in self.pairs)
        rates[:, 1:] = np.where(m > 0, rates[:, :1] + (b / (m + TINY) - a / (n + TINY)), rates[:, 1:])
        sizes = trials.copy()
        sizes[:, 1:] = np.where(m > 0, m, trials[:, 1:])
        return rates.clip(0, 1 if self.bounded else None), sizes


class MeanMatchups:
    """The same for means. `sums` is shaped (tests, arms, 6, periods), with the columns that `MeanEvidence` takes.

    Users are dealt to the arms one by one, so they `are_independent`. Single measurements may come in bursts.
    """

    def __init__(
        self, sums: Floats, concurrent: Flags, is_ratio: bool, has_covariate: bool, are_independent: bool
    ) -> None:
        self._sums = sums
        self._is_ratio = is_ratio
        self.has_covariate = has_covariate
        self.tests, self.arms = sums.shape[:2]
        self.met = _have_met(sums[:, :, 0], concurrent)
        self.dispersion: Floats = np.ones(self.tests * (self.arms - 1))
        self._with_control = self._pairs(np.zeros(self.tests, np.intp), first=1)
        if not are_independent:
            self.dispersion = overdispersion.between_periods_of_means(self._with_control)
        self.scatters_between_periods: Flags = self.dispersion > 1

    @cached_property
    def evidence(self) -> MeanEvidence:
        return MeanEvidence(self._with_control, self._is_ratio, self.has_covariate, self.dispersion)

    def information(self) -> Floats:
        return self.evidence.information

    def evidence_against(self, reference: Ints) -> MeanEvidence:
        """A row for each arm of each test. The reference's own row is empty."""
        pairs = self._pairs(reference)
        return MeanEvidence(pairs, self._is_ratio, self.has_covariate, dispersion_against(reference, self.dispersion))

    def differences(self, reference: Ints) -> tuple[Floats, Floats]:
        """Each arm's mean less the reference's, and the variance of that. Both are shaped (tests, arms)."""
        shape = self.tests, self.arms
        if reference.any() or self.arms == 1:
            evidence = self.evidence_against(reference)
            return evidence.difference.reshape(shape), evidence.variance.reshape(shape)
        difference = np.zeros(shape)
        variance = np.full(shape, np.inf)
        difference[:, 1:] = self.evidence.difference.reshape(self.tests, -1)
        variance[:, 1:] = self.evidence.variance.reshape(self.tests, -1)
        return difference, variance

    @quietly
    def totals(self) -> tuple[Floats, Floats, Floats]:
        """Each arm's number of units, their sum and their mean, over all periods."""
        n, y, _, x, _, _ = self._sums.sum(axis=3).transpose(2, 0, 1)
        return n, y, y / (x if self._is_ratio else n)

    def _pairs(self, reference: Ints, first: int = 0) -> Floats:
        """A row for each arm from the `first` on."""
        tests = np.arange(self.tests)
        is_pair = self.met[tests, reference]
        is_pair[tests, reference] = False
        pairs = np.empty((self.tests, self.arms - first, 2, *self._sums.shape[2:]))
        pairs[:, :, 0] = self._sums[tests, reference, None]
        pairs[:, :, 1] = self._sums[:, first:]
        pairs[~is_pair[:, first:]] = 0
        return pairs.reshape(-1, *pairs.shape[2:])


def dispersion_against(reference: Ints, of_variants: Floats) -> Floats:
    """For each arm against its test's reference. Bursts in either of two variants show in its pair with the control."""
    own = np.insert(of_variants.reshape(len(reference), -1), 0, 1.0, axis=1)
    return np.maximum(own, own[np.arange(len(reference)), reference, None]).ravel()


def _have_met(units: Floats, concurrent: Flags) -> Flags:
    """Which arms share a period, from their units shaped (tests, arms, periods)."""
    present = (units > 0).astype(np.float32)
    return concurrent & (present @ present.mT > 0)
