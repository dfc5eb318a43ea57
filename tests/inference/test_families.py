import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from updater.inference.families import make_family
from updater.inference.priors import parse_prior

PAGE = Path(__file__).parents[2] / "docs" / "families.md"
FILES = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE.read_text(), re.DOTALL))


@pytest.mark.parametrize(
    ("name", "events", "faults"),
    [
        ("bernoulli", {"value": [1, -1, 0.5, 2]}, {"negative": [1], "not_whole": [2], "above_trials": [3]}),
        ("bernoulli", {"value": [True, True], "trials": [0, 3]}, {"above_trials": [0]}),
        ("poisson", {"value": [2**53, 2**53 + 1]}, {"too_large": [1]}),
        ("poisson", {"value": [1, 0, 1], "exposure": [0, 0, -1]}, {"no_exposure": [0], "negative": [2]}),
        ("categorical", {"value": [0, 1], "count": [0.5, -1]}, {"negative": [1]}),
        ("exponential", {"value": [0, -0.1]}, {"negative": [1]}),
        ("normal", {"value": [-1e100]}, {}),
    ],
)
def test_faults(name, events, faults):
    found = make_family(name, "ab" if name == "categorical" else ()).faults({k: np.array(v) for k, v in events.items()})
    assert {reason: np.flatnonzero(rows).tolist() for reason, _, rows in found} == faults


@pytest.mark.parametrize("name", ["bernoulli", "poisson", "categorical", "exponential", "normal"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint64, np.float32])
def test_narrow_types_do_not_overflow(name, dtype):
    family = make_family(name, [str(index) for index in range(121)] if name == "categorical" else ())
    events = {field: np.array([120, 120, 100]) for field in ("value", *family.optional)}
    narrow, group = {field: values.astype(dtype) for field, values in events.items()}, np.array([2, 2, 0], np.int8)
    assert not list(family.faults(narrow))
    assert (family.fold(narrow, group, 3) == family.fold(events, group, 3)).all()


def test_dispersion_is_variance_over_mean():
    family, counts = make_family("poisson"), np.array([0, 3, 9, 4])
    folded = family.fold({"value": np.r_[counts, 5]}, np.array([0, 0, 0, 0, 1]), 2)
    assert family.extras(folded)["dispersion"] == approx([counts.var(ddof=1) / counts.mean(), np.nan], nan_ok=True)
    assert np.isnan(family.extras(family.with_exposure(folded, 7.0))["dispersion"]).all()


def test_equal_measurements_have_no_spread():
    family, rng = make_family("normal"), np.random.default_rng(1)
    parts = family.fold({"value": np.full(1000, 0.1)}, rng.integers(7, size=1000), 7, rng.random(1000))
    assert family.pool(parts, np.zeros(7, int), 1)[0, -1] == 0  # the sum of squared deviations


def test_an_unknown_family_names_the_nearest():
    with pytest.raises(ValueError, match="did you mean 'bernoulli'"):
        make_family("bernouli")


@pytest.fixture
def package(tmp_path):
    """The page's package, laid out as an installer leaves it."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    entries = tomllib.loads(FILES["pyproject.toml"])["project"]["entry-points"]["updater.families"]
    record = tmp_path / "retries-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: retries\nVersion: 1.0\n")
    lines = [f"{name} = {target}" for name, target in (entries | {"broken": "retries:Missing"}).items()]
    (record / "entry_points.txt").write_text("\n".join(["[updater.families]", *lines]))
    return tmp_path


def test_the_page_runs_through_its_entry_points(package):
    environment = os.environ | {"PYTHONPATH": str(package)}
    command = [sys.executable, "-m", "doctest", "-v", PAGE]
    ran = subprocess.run(command, cwd=package, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0 and "engine.observe_many" in ran.stdout, ran.stdout


def test_a_broken_entry_point_is_named(package, monkeypatch):
    monkeypatch.syspath_prepend(package)
    with pytest.raises(ValueError, match="could not be loaded from retries:Missing"):
        make_family("broken")


@pytest.mark.parametrize(
    "spec",
    [
        {"shape": 3, "scale": 2},
        {"mixture": [{"shape": 3, "scale": 2}] * 2},
        {"distribution": "invgamma", "a": 3, "scale": 2},
    ],
)
def test_a_kernel_and_a_normaliser_give_the_rest(package, monkeypatch, spec):
    monkeypatch.syspath_prepend(package)
    rows = np.array([[0, 0], [10, 4], [3e-3, 1e6]])
    posterior = parse_prior(make_family("noise"), spec).posterior(rows)
    found = posterior.figures(["mean", "sd", "upper", "log_evidence"], 0.9)
    exact = stats.invgamma(3 + rows[:, 1] / 2, scale=2 + rows[:, 0] / 2)
    for name, expected in {"mean": exact.mean(), "sd": exact.std(), "upper": exact.ppf(0.95)}.items():
        assert found[name] == approx(expected, rel=1e-6, abs=0)
    assert found["log_evidence"][:2] == approx([0, np.log(24 / 7**5 * 2**3 / 2)], abs=1e-8)
    assert posterior.sf(exact.isf(1e-9)) == approx(1e-9, rel=1e-5, abs=0)
