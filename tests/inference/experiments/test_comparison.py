from fractions import Fraction
from itertools import product
from math import comb

import mpmath as mp
import numpy as np
import pytest
from pytest import approx

from updater.inference.experiments.comparison import Comparison
from updater.inference.families import make_family
from updater.inference.priors import parse_prior

CHANCES = (0.025, 0.5, 0.975)
HILL = [[0, 1], [0.385, 1], [0.485, 11], [0.585, 1], [1, 1]]


def posterior(arms, prior=None, family="bernoulli"):
    family = make_family(family)
    stats = np.zeros((len(arms), family.width))
    stats[:, :2] = arms
    return parse_prior(family, prior).posterior(stats)


def compare(arms, prior=None, family="bernoulli"):
    return Comparison(posterior(arms, prior, family), len(arms))


@pytest.mark.parametrize(
    ("arms", "chance", "loss"),
    [
        ([(0, 0), (1, 1)], 2 / 3, 1 / 12),
        ([(0, 100), (5, 100)], 0.985523495955, None),
        ([(5, 1000), (15, 1000)], 0.987084033333, None),
        ([(100, 1000), (120, 1000)], 0.923183438974, 4.846139264e-4),
        ([(1e8, 1e9), (100_020_000, 1e9)], 0.931972734783, 4.016704784e-7),
        ([(3, 1e9), (10, 1e9)], 0.971313476990, 4.357910056e-11),
        ([(20_119, 45_489), (20_034, 44_700)], 0.9627939748, None),
        ([(8279, 45_489), (8502, 44_700)], 0.9992226613, None),
    ],
)
def test_two_arms(arms, chance, loss):
    standing = compare(arms).standing(True)
    assert standing.p_beats_control[0, 1] == approx(chance, abs=1e-9)
    assert standing.p_best[0] == approx([1 - chance, chance], abs=1e-9)
    assert loss is None or standing.expected_loss[0, 1] == approx(loss, rel=1e-7, abs=0)


def test_an_arm_with_hardly_any_data_wins_by_its_prior():
    assert compare([(0, 1000), (0, 10)]).standing(True).p_best[0, 1] == approx(0.989130, abs=1e-6)


@pytest.mark.parametrize(
    ("arms", "ends"),
    [([(5, 1000), (15, 1000)], (0.125091, 6.83689)), ([(100, 1000), (120, 1000)], (-0.0653604, 0.540838))],
)
def test_lift(arms, ends):
    assert compare(arms).lifts(0.95)[0, 0, ::2] == approx(ends, rel=1e-6, abs=1e-6)


def test_many_arms():
    twins = compare([(100, 1000), (150, 1000), (150, 1000)]).standing(True)
    assert twins.p_best[0, 1:] == approx(0.499992, abs=1e-6)
    assert twins.p_beats_control[0, 1:] == approx(0.99964236, abs=1e-8)
    published = [0.296329306513, 0.277257277195, 0.426413416291]
    assert compare([(15, 61), (13, 54), (19, 72)]).standing(True).p_best[0] == approx(published, abs=1e-9)


def test_fifty_arms():
    """The greatest of laws Beta(a, 1) is Beta(sum of a, 1), and each is it in proportion to its a."""
    shapes = np.arange(1, 51)
    standing = compare([(a - 1, a - 1) for a in shapes]).standing(True)
    assert standing.p_best[0] == approx(shapes / 1275, abs=1e-8)
    assert standing.expected_loss[0] == approx(1275 / 1276 - shapes / (shapes + 1), abs=1e-8)
    assert standing.weight.sum() == approx(1) and standing.weight.min() >= 0.2 / 50


def test_rates():
    standing = compare([(66, 44), (217, 111)], {"shape": 2, "rate": 1}, "poisson").standing(True)
    assert standing.p_beats_control[0, 1] == approx(0.9725600554, abs=1e-9)


@pytest.mark.parametrize("shape", [0.05, 0.5, 1, 3])
@pytest.mark.parametrize("events", [(0, 0), (0, 7), (4, 300), (58, 61), (70, 90)])
def test_a_ratio_of_rates_is_beta_prime(shape, events):
    comparison = compare([(events[0], 2), (events[1], 6)], {"shape": shape, "rate": 1}, "poisson")
    control, variant = shape + events[0], shape + events[1]

    def cdf(lift):
        odds = (1 + mp.mpf(lift)) * 7 / 3
        return float(1 - mp.betainc(control, variant, 0, 1 / (1 + odds), regularized=True))

    assert comparison.standing(True).p_beats_control[0, 1] == approx(1 - cdf(0), abs=1e-7)
    for lift, chance in zip(comparison.lifts(0.95)[0, 0], CHANCES, strict=True):
        assert lift < -1 + 1e-9 or cdf(lift) == approx(chance, abs=2e-6)


@pytest.mark.parametrize("prior", [(1, 1), (0.5, 0.5), (0.2, 0.7)])
@pytest.mark.parametrize(
    "arms", [[(0, 0), (0, 1)], [(0, 1), (900, 2000)], [(10, 10), (3, 3)], [(98, 100), (100, 100)], [(3, 40), (9, 50)]]
)
def test_a_ratio_of_shares_against_mpmath(prior, arms):
    """Poles at both ends, and one arm far narrower than the other."""
    comparison = compare(arms, {"alpha": prior[0], "beta": prior[1]})
    (a, b), (c, d) = ((prior[0] + y, prior[1] + n - y) for y, n in arms)

    def cdf(ratio):
        """One less the chance that the control is below the variant over the ratio."""

        def integrand(x):
            density = mp.exp((c - 1) * mp.log(x) + (d - 1) * mp.log1p(-x) - scale)
            return density * mp.betainc(a, b, 0, min(1, x / ratio), regularized=True) if x < 1 else 0

        scale, cuts = mp.log(mp.beta(c, d)), sorted({0, 0.02, 0.1, 0.2, 0.3, 0.4, 0.45, 0.5, 0.9, min(ratio, 1), 1})
        return 1 - float(mp.quad(lambda u: integrand(u**4) * 4 * u**3, [mp.root(cut, 4) for cut in cuts], maxdegree=3))

    assert comparison.standing(True).p_beats_control[0, 1] == approx(1 - cdf(1), abs=1e-6)
    assert [cdf(1 + lift) for lift in comparison.lifts(0.95)[0, 0]] == approx(CHANCES, abs=2e-6)


def test_a_trillion_trials():
    """Then the posteriors are normal to six digits."""
    comparison = compare([(3e11, 1e12), (3e11 + 1e6, 1e12)])
    sd = (2 * 0.21 / 1e12) ** 0.5
    assert comparison.standing(True).p_best[0, 1] == approx(float(mp.ncdf(1e-6 / sd)), abs=1e-6)
    expected = (1e-6 + sd * np.array([-1.959964, 0, 1.959964])) / 0.3
    assert comparison.lifts(0.95)[0, 0] == approx(expected, abs=1e-4 * sd / 0.3)


PRIORS = [
    None,
    "jeffreys",
    {"mixture": [{"weight": 1, "alpha": 15, "beta": 5}, {"weight": 1, "alpha": 10, "beta": 10}]},
    {"density": HILL},
    {"distribution": "triang", "c": 0.3},
    {"points": [{"name": str(value), "weight": 1, "value": value} for value in (0.3, 0.45, 0.5, 0.8)]},
]


@pytest.mark.parametrize("prior", PRIORS)
def test_swapping_arms_or_goal_mirrors(prior):
    arms = [(12, 30), (21, 40)]
    one, other = compare(arms, prior), compare(arms[::-1], prior)
    high, low = one.standing(True), one.standing(False)
    assert other.standing(True).p_best[0, ::-1] == approx(high.p_best[0], abs=1e-9)
    assert other.standing(True).expected_loss[0, ::-1] == approx(high.expected_loss[0], abs=1e-9)
    assert low.p_best[0, ::-1] == approx(high.p_best[0], abs=1e-7)
    assert low.expected_loss[0, ::-1] == approx(high.expected_loss[0], abs=1e-7)
    assert low.p_beats_control[0, 1] == approx(1 - high.p_beats_control[0, 1], abs=1e-7)
    assert 1 / (1 + other.lifts(0.9)[0, 0, ::-1]) == approx(1 + one.lifts(0.9)[0, 0], rel=1e-6)


@pytest.mark.parametrize(
    ("family", "prior", "same"),
    [
        ("bernoulli", {"density": [[0, 0], [1, 2]]}, {"alpha": 2, "beta": 1}),
        ("bernoulli", {"distribution": "beta", "a": 0.5, "b": 0.5}, "jeffreys"),
        ("bernoulli", {"mixture": [{"weight": 1, "alpha": 2, "beta": 3}] * 2}, {"alpha": 2, "beta": 3}),
        ("poisson", {"distribution": "gamma", "a": 2, "scale": 0.5}, {"shape": 2, "rate": 2}),
    ],
)
@pytest.mark.parametrize(
    "arms", [[(0, 0), (1, 1), (0, 9)], [(100, 1e3), (120, 1e3), (9, 70)], [(1e8, 1e9), (100_020_000, 1e9)]]
)
def test_other_kinds_of_prior_agree_with_the_conjugate_one_they_equal(family, prior, same, arms):
    ours, theirs = compare(arms, prior, family), compare(arms, same, family)
    assert ours.standing(True).p_best == approx(theirs.standing(True).p_best, abs=1e-6)
    assert ours.standing(True).expected_loss == approx(theirs.standing(True).expected_loss, rel=1e-5, abs=1e-12)
    assert ours.lifts(0.95) == approx(theirs.lifts(0.95), rel=1e-4)


def test_a_narrow_spike_in_a_mixture_is_not_missed():
    """The control is uniform, near enough, but for a spike of 3% at 0.3; the variant is known to be 0.6."""
    prior = {"mixture": [{"weight": 3, "alpha": 3e8, "beta": 7e8}, {"weight": 97, "alpha": 1, "beta": 1}]}
    comparison = compare([(0, 0), (6e8, 1e9)], prior)
    assert comparison.standing(True).p_beats_control[0, 1] == approx(0.03 + 0.97 * 0.6, abs=1e-6)
    assert comparison.lifts(0.95)[0, 0, 1] == approx(0.6 / (0.47 / 0.97) - 1, abs=1e-5)


def test_points_at_zero():
    points = {"points": [{"name": str(value), "weight": 1, "value": value} for value in (0, 0.5)]}
    assert compare([(0, 0), (0, 0)], points).lifts(0.95)[0, 0].tolist() == [-1, 0, np.inf]


def test_points_share_their_ties():
    values, arms = [Fraction(1, 5), Fraction(1, 2), Fraction(4, 5)], [(1, 3), (2, 3), (2, 4)]
    weights = [[comb(n, y) * value**y * (1 - value) ** (n - y) for value in values] for y, n in arms]
    best, loss = np.zeros(3), np.zeros(3)
    for picks in product(range(3), repeat=3):
        chance = float(np.prod([own[pick] / sum(own) for own, pick in zip(weights, picks, strict=True)]))
        drawn = np.array([float(values[pick]) for pick in picks])
        best += chance * (drawn == drawn.max()) / (drawn == drawn.max()).sum()
        loss += chance * (drawn.max() - drawn)
    comparison = compare(arms, {"points": [{"name": str(it), "weight": 1, "value": float(it)} for it in values[::-1]]})
    assert comparison.standing(True).p_best[0] == approx(best)
    assert comparison.standing(True).expected_loss[0] == approx(loss)
    assert comparison.lifts(0.95)[0, 0] == approx([-0.6, 0.6, 3])


@pytest.mark.parametrize("prior", PRIORS)
def test_neighbours_in_a_batch_change_nothing(prior):
    tests = [[(0, 0), (1, 1)], [(450, 1000), (470, 1000)], [(4.5e8, 1e9), (2, 9)]]
    together = Comparison(posterior([arm for arms in tests for arm in arms], prior), 2)
    for row, arms in enumerate(tests):
        assert together.standing(True).p_best[row] == approx(compare(arms, prior).standing(True).p_best[0], abs=1e-10)
        assert together.lifts(0.95)[row] == approx(compare(arms, prior).lifts(0.95)[0], rel=1e-6)


def test_an_arm_with_no_posterior_spoils_only_its_own_experiment():
    comparison = Comparison(posterior([(0, 0), (5, 2), (5, 2), (5, 2)], family="poisson"), 2)
    assert np.isnan(comparison.standing(True).p_best[0]).all() and np.isnan(comparison.lifts(0.95)[0]).all()
    assert comparison.standing(True).p_best[1] == approx(0.5)
    assert comparison.lifts(0.95)[1, 0, 1] == approx(0, abs=1e-8)


def test_a_lift_is_not_sought_where_the_density_vanishes():
    """The control is all but known, so the ratio ends sharply; the variant is Beta(1, 7)."""
    upper = compare([(96_445, 1_694_499), (0, 6)]).lifts(0.999)[0, 0, 2]
    assert 1 + upper == approx((1 - 0.0005 ** (1 / 7)) * 1_694_499 / 96_445, rel=1e-4)


def test_a_lift_beside_a_pole():
    """The control is Beta(1.5, 0.5), so the ratio's distribution function rises steeply from the variant's value."""
    lower = compare([(1, 1), (5703, 5723)], "jeffreys").lifts(0.95)[0, 0, 0]

    def integrand(x):
        density = mp.exp(5702.5 * mp.log(x) + 19.5 * mp.log1p(-x) - mp.log(mp.beta(5703.5, 20.5)))
        return density * mp.betainc(0.5, 1.5, 0, 1 - x / (1 + lower), regularized=True)

    assert mp.quad(integrand, mp.linspace(0.985, 1 + lower, 5)).real == approx(0.025, abs=1e-6)
