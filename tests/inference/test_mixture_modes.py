"""The mode of a mixture is climbed to. SciPy's densities on a fine grid say where it should be."""

import numpy as np
import pytest
from scipy import signal, stats

from updater.inference.families import make_family
from updater.inference.priors import parse_prior

GRID = np.linspace(0, 1, 20_001)[1:-1]


def mode_of(family, components):
    family = make_family(family)
    posterior = parse_prior(family, {"mixture": components}).posterior(np.zeros((1, family.width)))
    return posterior.figures(["mode"], 0.95)["mode"][0]


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_the_mode_is_the_highest_point(family):
    random = np.random.default_rng(3)
    for _ in range(25):
        weights, means, strengths = random.uniform([0.1, 0.1, 20], [1, 0.6, 200], (3, 3)).T
        if family == "bernoulli":
            parts = stats.beta(means * strengths, (1 - means) * strengths)
        else:
            parts = stats.gamma(means * strengths, scale=1 / strengths)
        rows = np.column_stack([weights, means, strengths]).tolist()
        found = mode_of(family, [dict(zip(("weight", "mean", "strength"), row, strict=True)) for row in rows])
        heights = parts.pdf(GRID[:, None]) @ weights
        peaks, _ = signal.find_peaks(heights, height=0.995 * heights.max())  # Either of two that all but tie will do.
        assert np.abs(GRID[peaks] - found).min() < 1e-4


@pytest.mark.parametrize(
    ("other", "mode"), [((0.5, 3), 0), ((3, 0.5), 1), ((0.5, 0.5), np.nan), ((1, 1), 0.25), ((1, 400), 0)]
)
def test_a_pole_or_a_flat_component(other, mode):
    components = [{"alpha": 6, "beta": 16}, dict(zip(("alpha", "beta"), other, strict=True))]
    assert mode_of("bernoulli", components) == pytest.approx(mode, nan_ok=True)
