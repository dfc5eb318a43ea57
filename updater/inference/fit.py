"""A prior learnt from the keys of a stream, by maximising their evidence (empirical Bayes).

- The search is over the logs of the weights and parameters, held as one row for each component.
- Starts are tried on a sample of the keys. Only the best is finished on all of them.
- Keys that look alike send the strength to infinity, and keys that are all or nothing send it to zero. Such a strength
  is moved back as far as the data allows, with a note.

See Morris (1983), "Parametric empirical Bayes inference: theory and applications", JASA 78.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # It loads `cluster` and `optimize` at their first use, which most processes never come to.
from scipy.special import softmax

from updater.arrays.types import Floats, Generator, Ints
from updater.inference.families import Family, Statistics
from updater.inference.laws import Gamma, Law
from updater.inference.numerics import blocks, floats, quietly
from updater.inference.priors.base import BLOCK_CELLS, distinct_rows
from updater.inference.priors.conjugate import weigh
from updater.inference.priors.learned import WEIGHTS
from updater.inference.specs import PriorError
from updater.jobs import Job, finish

MOST_COMPONENTS = 20
SAMPLE_CELLS = 40_000
STARTS = 4
MARGIN = 1.353  # in log evidence: a one-sided 95% bound
WHITENED = 200  # the most parameters for which the curvature is worth measuring

# For a prior that is learned while the daemon runs
STEPS_A_TURN = 4  # of the climb, between two yields
TURNS = 12
SETTLED = 0.05  # a turn's gain in log evidence, below which the climb ends
WEAK_SHARE = 0.01  # The weak component of a rate is worth at most this much of a typical key's exposure,
WEAK_EVENTS = 0.001  # and at most the exposure in which so many events are expected.
LEAST_EVENTS = 0.1  # shared among the parameters. Far less would put a whole interval at zero.

ALIKE = "the keys do not differ enough to bound the strength{}; this is the weakest that fits them"
APART = "the keys differ too much to bound the strength{} from below; this is the strongest that fits them"
NEEDLESS = "one component fits these keys about as well"


@dataclass
class Fit:
    """A fitted prior, and what the user should know about it."""

    spec: dict[str, Any]  # in the form that `prior` takes
    note: str | None


class Evidence:
    """The log evidence of some keys, up to a constant, as a function of the prior.

    With `weak`, the prior is mixed with that law, which is fixed and has the second of WEIGHTS.
    """

    @quietly
    def __init__(self, family: Family, stats: Statistics, weak: Law | None = None) -> None:
        self.family = family
        self.keys = len(stats)
        self.stats, back = distinct_rows(stats)
        self.repeats = floats(np.bincount(back))
        self.of_weak = None  # for each row, on the scale on which the prior's own weights sum to 1
        if weak is not None:
            self.of_weak = np.log(WEIGHTS[1] / WEIGHTS[0]) + weigh(family, weak, self.stats)[1]

    @quietly
    def __call__(self, logs: Floats) -> tuple[float, Floats]:
        """The value, and its gradient."""
        weights = softmax(logs[:, 0], axis=0)
        prior = as_law(self.family, np.exp(logs[:, None, 1:]))
        value, slope = 0.0, np.zeros_like(logs)
        for rows in blocks(len(self.stats), BLOCK_CELLS // logs.size):
            posterior, own, _ = weigh(self.family, prior, self.stats[rows])
            joint = np.log(weights)[:, None] + own
            if self.of_weak is not None:
                joint = np.vstack([joint, self.of_weak[rows]])
            repeats = self.repeats[rows]
            value += float((np.logaddexp.reduce(joint) * repeats).sum())
            members = softmax(joint, axis=0)[: len(logs)] * repeats
            slope[:, 0] += members.sum(axis=1) - weights * members.sum()
            pull = _side_by_side(posterior.expected_features(), 2) - _side_by_side(prior.expected_features(), 2)
            slope[:, 1:] += np.einsum("ck,ckp->cp", members, pull) * np.exp(logs[:, 1:])
        return (value, slope) if np.isfinite(slope).all() else (-np.inf, np.zeros_like(logs))


def _side_by_side(parameters: list[Floats], axes: int) -> Floats:
    return np.concatenate([values.reshape(*values.shape[:axes], -1) for values in parameters], axis=-1)


def as_law(family: Family, parameters: Floats) -> Law:
    """The law whose parameters lie along the last axis."""
    return family.law(*([parameters] if family.categories else np.moveaxis(parameters, -1, 0)))


@quietly
def fit_prior(family: Family, stats: Statistics, components: int = 1) -> Fit:
    """The conjugate prior, or mixture of them, under which the keys' data is likeliest."""
    if family.law.expected_features is Law.expected_features:
        raise PriorError(f"only beta, gamma and Dirichlet priors can be fitted, and a {family.name} stream has none")
    if not 1 <= components <= MOST_COMPONENTS:
        raise PriorError(f"components must be from 1 to {MOST_COMPONENTS}, not {components}")
    stats = floats(stats)
    stats = stats[family.counts(stats)[0] > 0]
    if len(stats) < 2 * components:
        raise PriorError(f"this fit needs data for at least {2 * components} keys, and has it for {len(stats)}")
    pooled = _pooled(family, stats, np.zeros(len(stats), np.intp), 1)[0]
    if not (pooled > 0).all():
        raise PriorError("every value is zero, so no prior can be fitted")
    bounds = _bounds(pooled)
    rng = np.random.default_rng(0)
    size = max(SAMPLE_CELLS // (len(pooled) * components), 50 * components)
    everything = Evidence(family, stats)
    some = stats if len(everything.stats) <= size else stats[rng.choice(len(stats), size, replace=False)]
    sample = everything if some is stats else Evidence(family, some)

    logs = single = _climb(sample, finish(_rough(sample, pooled)), bounds)
    notes = []
    if components > 1:
        starts = (_split(family, some[:size], single, components, rng) for _ in range(STARTS))
        logs = max((_climb(sample, start, bounds, steps=40) for start in starts), key=lambda logs: sample(logs)[0])
        logs = _climb(sample, logs, bounds)
        if sample(logs)[0] - sample(single)[0] < logs.size - single.size:  # Akaike's criterion
            notes.append(NEEDLESS)
    if sample is not everything:
        logs = _climb(everything, logs, bounds, _whitening(sample, logs), precision=0.02 / np.sqrt(len(stats)))
    logs = logs[np.argsort(-logs[:, 0], kind="stable")]
    for index in range(components):
        if note := _bound_strength(everything, logs, index, pooled):
            notes.append(note.format(f" of component {index + 1}" if components > 1 else ""))
    return Fit(_spec(family, logs, pooled), ". ".join(notes) or None)


def fit_robust(family: Family, stats: Statistics) -> Job[Floats]:
    """The parameters of one fitted component and a weak one, as two rows, for a bounded sample of keys with data.

    The weak one is there during the fit. It explains broken keys, so they do not widen the prior of the rest.
    Nobody reads this fit before it is used, so its strength is always the weakest that the data allows.
    """
    pooled = _pooled(family, stats, np.zeros(len(stats), np.intp), 1)[0]
    weak = _weak(family, stats, pooled)
    evidence = Evidence(family, stats, weak)
    logs = yield from _rough(evidence, pooled)
    best = evidence(logs)[0]
    for _ in range(TURNS):
        yield
        before = best
        logs = _climb(evidence, logs, _bounds(pooled), steps=STEPS_A_TURN)
        best = evidence(logs)[0]
        if best - before < SETTLED:
            break
    sizes = family.counts(stats)[0]
    typical_key = float(np.log(pooled.sum() * np.median(sizes) / sizes.sum()))
    strength = float(np.logaddexp.reduce(logs[0, 1:]))
    # Keys that are all or nothing, as when none has ever failed, fit a strength of zero as well as any.
    is_open = evidence(_with_strength(logs, 0, strength - 7))[0] > best - MARGIN
    goal = typical_key if is_open else min(strength, typical_key)
    yield from _move_strength(evidence, logs, 0, best, strength, goal)
    fitted = np.exp(logs[0, 1:])
    counts = slice(None) if family.bounded else slice(1)  # A gamma law's rate is an exposure, in any unit.
    fitted[counts] = np.maximum(fitted[counts], LEAST_EVENTS / len(fitted))
    return _rounded(np.stack([fitted, _side_by_side(weak.parameters, 0)]))


def _weak(family: Family, stats: Statistics, pooled: Floats) -> Law:
    """The family's default prior. That of a rate is improper, so it gets a trace of exposure."""
    default = next(iter(family.named_priors().values()))
    if not isinstance(default, Gamma):
        return default
    events, exposure = pooled
    typical = np.median(family.counts(stats)[0])
    return Gamma(default.shape, min(WEAK_SHARE * typical, WEAK_EVENTS * exposure / events))


def _bounds(pooled: Floats) -> tuple[Floats, Floats]:
    return np.r_[-30, np.log(pooled) - 60], np.r_[30, np.log(pooled) + 3]


def _rounded(values: Floats) -> Floats:
    return floats(np.vectorize(lambda value: float(f"{value:.6g}"))(values))


def _start(family: Family) -> Law:
    """A weak prior that keeps a share or rate that was never seen above zero."""
    return family.named_priors().get("jeffreys") or family.law.flat(len(family.categories))


def _pooled(family: Family, stats: Statistics, group: Ints, groups: int) -> Floats:
    return _side_by_side(family.update(_start(family), family.pool(stats, group, groups)).parameters, 1)


def _rough(evidence: Evidence, pooled: Floats) -> Job[Floats]:
    """A start for one component: the pooled posterior, weakened until it suits the keys best."""
    starts = [np.r_[0, np.log(pooled) - shrink][None] for shrink in np.arange(1, np.log(2 + pooled.max()) + 2, 1.5)]
    values = []
    for start in starts:
        values.append(evidence(start)[0])
        yield
    return floats(starts[int(np.argmax(values))])


def _split(family: Family, stats: Statistics, single: Floats, components: int, rng: Generator) -> Floats:
    """A start for a mixture: the keys are clustered by k-means, on their posteriors under `single`."""
    parameters = np.exp(single[0, 1:])
    places = np.sqrt(family.update(as_law(family, parameters), stats).centre()).reshape(len(stats), -1)
    with warnings.catch_warnings(action="ignore"):  # An empty cluster does no harm.
        _, group = scipy.cluster.vq.kmeans2(places, components, iter=5, minit="++", rng=rng)
    pooled = _pooled(family, stats, group, components) + parameters
    logs = np.vstack([finish(_rough(Evidence(family, stats[group == i]), pooled[i])) for i in range(components)])
    logs[:, 0] = np.log(np.bincount(group, minlength=components) + 1)
    return logs


@quietly
def _climb(
    evidence: Evidence,
    start: Floats,
    bounds: tuple[Floats, Floats],
    axes: Floats | None = None,
    precision: float = 1e-9,
    steps: int = 300,
) -> Floats:
    """The nearest maximum, found by moving along `axes` (by default, along the parameters themselves)."""
    start = start.clip(*bounds)

    def moved(move: Floats) -> Floats:
        return floats(start + (move if axes is None else axes @ move).reshape(start.shape))

    def loss(move: Floats) -> tuple[float, Floats]:
        wanted = moved(move)
        logs = wanted.clip(*bounds)
        value, slope = evidence(logs)
        slope = np.where(logs == wanted, slope, 0).ravel()
        return -max(value / evidence.keys, -1e30), -(slope if axes is None else slope @ axes) / evidence.keys

    options = {"maxiter": steps if axes is None else 25, "ftol": 1e-14, "gtol": precision, "maxcor": 30}
    found = scipy.optimize.minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    return moved(found.x).clip(*bounds)


def _whitening(evidence: Evidence, logs: Floats) -> Floats | None:
    """Axes along which the evidence is equally curved, so that a climb over all the keys takes few steps."""
    if logs.size > WHITENED:
        return None
    slope = evidence(logs)[1]
    nudge = 1e-4
    moves = nudge * np.eye(logs.size).reshape(-1, *logs.shape)
    curvature = np.stack([(slope - evidence(logs + move)[1]).ravel() for move in moves]) / nudge / evidence.keys
    sizes, axes = np.linalg.eigh((curvature + curvature.T) / 2)
    return floats(axes / np.sqrt(np.maximum(np.abs(sizes), 1e-3)))


def _bound_strength(evidence: Evidence, logs: Floats, index: int, pooled: Floats) -> str | None:
    """If the data leaves a component's strength open at one end, move it in `logs` to the other, and give the note."""
    best = evidence(logs)[0]
    fitted = float(np.logaddexp.reduce(logs[index, 1:]))
    whole = float(np.log(pooled.sum()))
    if evidence(_with_strength(logs, index, whole + 7))[0] > best - MARGIN:
        note, good = ALIKE, whole + 7
    elif evidence(_with_strength(logs, index, fitted - 7))[0] > best - MARGIN:
        note, good = APART, fitted
    else:
        return None
    average_key = whole - np.log(evidence.keys)
    finish(_move_strength(evidence, logs, index, best, good, average_key))
    return note


def _move_strength(evidence: Evidence, logs: Floats, index: int, best: float, good: float, bad: float) -> Job[None]:
    """Set a component's log strength as far from `good` towards `bad` as keeps the evidence within MARGIN of `best`."""
    while abs(good - bad) > 0.02:
        middle = (good + bad) / 2
        fits = evidence(_with_strength(logs, index, middle))[0] > best - MARGIN
        good, bad = (middle, bad) if fits else (good, middle)
        yield
    logs[:] = _with_strength(logs, index, good)


def _with_strength(logs: Floats, index: int, log_strength: float) -> Floats:
    changed = logs.copy()
    changed[index, 1:] = logs[index, 1:] - np.logaddexp.reduce(logs[index, 1:]) + log_strength
    return changed


def _spec(family: Family, logs: Floats, pooled: Floats) -> dict[str, Any]:
    parameters = np.exp(logs[:, 1:])
    least = _side_by_side(_start(family).parameters, 0) * parameters.sum(axis=1, keepdims=True) / pooled.sum()
    specs = as_law(family, _rounded(np.maximum(parameters, least))).to_specs()
    if len(specs) == 1:
        return specs[0]
    weights = _rounded(softmax(logs[:, 0], axis=0)).tolist()
    return {"mixture": [{"weight": weight, **spec} for weight, spec in zip(weights, specs, strict=True)]}
