"""Whether each variant is worse on one metric by more than its margin.

A winner must pass every guardrail, so a pass is a one-sided test that needs no correction. Breaches share `alpha`.

The margin is a share of the control's figure, so with next to no events no amount of traffic can show that it is kept.
Such a guardrail passes *as rare*: the harm surely touches a negligible share of the users, and the few events that
there are do not point beyond the margin.
"""

import math
from typing import TYPE_CHECKING

from updater.arrays.types import Flags, Floats
from updater.inference.experiments.boundary import critical_score
from updater.inference.experiments.rarity import log_e_rarer_than
from updater.monitors.experiments.tally import MeanTally

if TYPE_CHECKING:
    from updater.monitors.experiments.look import Look

RARE_SHARE = 0.2  # of `alpha`. It is a second way to pass by chance, and late events make harm look rarer than it is.


class Guardrail:
    """Figures are (tests, variants), but `affected` is (tests, arms): the users whose figure is not zero."""

    def __init__(self, look: Look, tally: MeanTally, metric: str, guardrails: int) -> None:
        config = look.roster.config.metrics[metric]
        assert config.guardrail
        matchups = look.matchups_of(metric)
        evidence = matchups.evidence
        direction = look.direction(metric)
        limit = 1 - direction * config.guardrail
        shape = look.stray.shape
        two_sided_alpha = min(2 * look.alpha, 0.5)
        to_pass = look.boundary(two_sided_alpha)
        to_breach = look.boundary(look.alpha / shape[1] / guardrails)
        z = direction * evidence.z(limit).reshape(shape)  # It is negative beyond the margin.
        self.seems_breached: Flags = z < 0
        self.breached: Flags = direction * to_breach.side(evidence, limit).reshape(shape) < 0
        is_within_margin = direction * to_pass.side(evidence, limit).reshape(shape) > 0

        self.affected: Floats
        self.affected, unnamed, users = tally.reach(look.arms, metric)
        log_e = log_e_rarer_than(config.negligible, self.affected + unnamed, users)
        is_rare = log_e >= -math.log(RARE_SHARE * look.alpha)
        # Where less is better, the harm is in the variant's events. Otherwise it is in the loss of the control's.
        harm_is_rare = is_rare[:, 1:] if direction < 0 else is_rare[:, :1]
        is_unsuspected = matchups.met[:, 0, 1:] & (z > -critical_score(two_sided_alpha))
        self.passed_as_rare: Flags = harm_is_rare & is_unsuspected & ~is_within_margin & ~self.breached
        self.passed: Flags = is_within_margin | self.passed_as_rare
