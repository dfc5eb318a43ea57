"""Published and closed-form answers, asked as a user would ask them."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from tests.support import engine
from updater import Engine
from updater_client.errors import RequestError

AMINO_ACIDS = list("ACDEFGHIKLMNPQRSTVWY")


def stream(family="bernoulli", prior=None, settings=""):
    return engine(f'[streams.s]\nfamily = "{family}"\n{settings}\n' + (f"prior = {prior}" if prior else ""))


def coin(successes, trials, prior=None, settings=""):
    made = stream(prior=prior, settings=settings)
    made.observe("s", successes, trials=trials)
    return made


def row(made):
    (only,) = made.summary("s")
    return only


def mixture(*parts):
    return "{ mixture = [" + ", ".join(f"{{ weight = {w}, alpha = {a}, beta = {b} }}" for w, a, b in parts) + "] }"


@pytest.mark.parametrize("prior", [None, "{ density = [[0, 1], [1, 1]] }", '{ distribution = "uniform" }'])
class TestUniformHoweverWritten:
    def test_paris_births(self, prior):
        paris = coin(241_945, 493_472, prior)
        assert row(paris)["mean"] == approx(0.49029128181, abs=1e-10)
        assert paris.probability("s", above=0.5) == approx(1.14605849e-42, rel=1e-7, abs=0)

    def test_sunrise(self, prior):
        tomorrow = coin(1_826_213, 1_826_213, prior).predict("s", 1)
        assert tomorrow["mean"] == approx(0.999999452419348, abs=1e-14)
        assert tomorrow["pmf"] == approx([1 / 1_826_215, 0.999999452419348], rel=1e-7, abs=0)

    def test_the_jailer(self, prior):
        found = row(coin(15, 35, prior))
        assert found["mode"] == approx(15 / 35, abs=1e-8)
        assert (found["mean"], found["sd"] ** 2) == approx((16 / 37, 0.00645880588982), rel=1e-9)
        assert found["log_evidence"] == approx(-25.4848066975, abs=1e-9)

    def test_the_prisoners_chance(self, prior):
        assert stream(prior=prior).expect("s", lambda x: 1 / (1 + x)) == approx(math.log(2), abs=1e-11)
        assert coin(15, 35, prior).expect("s", lambda x: 1 / (1 + x)) == approx(0.700319845764, abs=1e-11)

    def test_interval_at_another_level(self, prior):
        found = row(coin(100, 1000, prior, "level = 0.9"))
        assert (found["lower"], found["upper"]) == approx((0.08562718, 0.11687576), abs=1e-8)

    def test_a_parameter_of_exactly_1000(self, prior):
        assert row(coin(999, 10_090, prior))["upper"] == approx(0.1050, abs=5e-5)

    def test_placenta_previa(self, prior):
        found = row(coin(437, 980, prior))
        assert (found["mean"], found["lower"], found["upper"]) == approx((0.446, 0.415, 0.477), abs=5e-4)


def test_the_prisoner_who_knows_the_coin():
    assert stream(prior="{ points = [{ value = 0.5 }] }").expect("s", lambda x: 1 / (1 + x)) == approx(2 / 3)


def test_monty_hall():
    doors = coin(1, 1, '{ points = [{name = "a", value = 1}, {name = "b", value = 0.5}, {name = "c", value = 0}] }')
    weights = {point["name"]: point["weight"] for point in row(doors)["posterior"]["points"]}
    assert weights == approx({"a": 2 / 3, "b": 1 / 3, "c": 0})


def test_impossible_data_harms_only_its_key():
    made = stream(prior="{ points = [{ value = 0 }, { value = 1 }] }", settings='labels = ["k"]')
    made.observe("s", 1, trials=2, k="odd")
    made.observe("s", 2, trials=2, k="fine")
    assert {found["labels"]["k"]: found["mean"] for found in made.summary("s")} == {"odd": None, "fine": 1}
    with pytest.raises(RequestError, match="impossible under every hypothesis"):
        made.predict("s", 1, where={"k": "odd"})


def test_forgetting_spares_the_prior():
    made = coin(30, 100, "{ alpha = 2, beta = 8 }", 'half_life = "1m"')
    made.flush()
    made.clock.now += 60
    assert row(made)["posterior"] == approx({"alpha": 17, "beta": 43})
    made.clock.now += 86_400
    assert row(made)["posterior"] == approx({"alpha": 2, "beta": 8})


def test_placenta_previa_with_a_drawn_prior():
    found = row(coin(437, 980, "{ density = [[0, 1], [0.385, 1], [0.485, 11], [0.585, 1], [1, 1]] }"))
    assert (found["lower"], found["median"], found["upper"]) == approx((0.419, 0.449, 0.480), abs=5e-4)
    assert found["posterior"] is None


@pytest.mark.parametrize(
    ("parts", "successes", "trials", "weights", "error"),
    [
        ([(0.5, 15, 5), (0.5, 10, 10)], 20, 35, [0.2917961, 0.7082039], 1e-7),  # LearnBayes
        ([(0.5, 4, 10), (0.5, 1, 1)], 18, 20, [0.002672948, 0.997327052], 1e-9),  # RBesT
    ],
)
def test_mixture_weights(parts, successes, trials, weights, error):
    found = row(coin(successes, trials, mixture(*parts)))["posterior"]["mixture"]
    assert [part["weight"] for part in found] == approx(weights, abs=error)


def test_rbest_prediction():
    pmf = stream(prior=mixture((0.8, 15, 50), (0.2, 1, 1))).predict("s", 10)["pmf"]
    assert pmf[:3] == approx([0.08814590, 0.19605661, 0.23899190], abs=1e-8)


def test_asthma_deaths():
    made = stream("poisson", "{ shape = 3, rate = 5 }")
    made.observe("s", 3, exposure=2)
    assert row(made)["mean"] == approx(6 / 7)
    assert made.probability("s", above=1) == approx(0.3007082762, abs=1e-10)


def test_hoffs_birth_rates():
    made = stream("poisson", "{ shape = 2, rate = 1 }", 'labels = ["degree"]')
    made.observe("s", 217, exposure=111, degree="no")
    made.observe("s", 66, exposure=44, degree="yes")
    ends = [found[end] for found in made.summary("s", sort="degree") for end in ("lower", "upper")]
    assert ends == approx([1.704943, 2.222679, 1.173437, 1.890836], abs=1e-6)
    assert made.expect("s", stats.gamma(68, scale=1 / 45).cdf, where={"degree": "no"}) == approx(0.9725600554, abs=1e-9)


def test_election_poll():
    made = stream("categorical", settings='categories = ["a", "b", "c"]')
    made.observe_many("s", ["a", "b", "c"], count=[727, 583, 137])
    assert row(made)["posterior"] == {"alpha": [728, 584, 138]}


def test_amino_acid_counts():
    made = stream("categorical", settings=f"categories = {AMINO_ACIDS}")
    made.observe_many("s", ["A", "A", "D"])
    found = row(made)
    assert [found["mle"][name] for name in "ACD"] == approx([2 / 3, 0, 1 / 3])
    assert [found["mean"][name] for name in "ACD"] == approx([3 / 23, 1 / 23, 2 / 23])


def test_blocks9_agrees_with_hmmer(data):
    table = pd.read_csv(data / "blocks9_dirichlet_mixture.csv")
    parts = [f"{{ weight = {part.weight}, alpha = {part[AMINO_ACIDS].tolist()} }}" for _, part in table.iterrows()]
    for _, expected in pd.read_csv(data / "blocks9_hmmer_expected.csv").iterrows():
        made = stream("categorical", f"{{ mixture = [{', '.join(parts)}] }}", f"categories = {AMINO_ACIDS}")
        made.observe("s", expected.residue, count=expected["count"])
        assert -np.log(list(row(made)["mean"].values())) == approx(expected[AMINO_ACIDS].tolist(), abs=2e-5)


def test_the_protein_example_expects_similar_residues():
    made = Engine.from_config(Path(__file__).parents[2] / "configs" / "protein.toml")
    before = made.predict("residues", 1)["mean"]
    made.observe("residues", "L", column=1)
    after = made.summary("residues")[0]["mean"]
    assert after["I"] > before["I"] and after["V"] > before["V"] and after["D"] < before["D"]


def test_normal_values_near_a_billion_give_the_t_interval():
    offsets = np.round(np.random.default_rng(1).normal(size=1000) * 1024) / 1024
    made = stream("normal")
    for part in np.split(offsets, 50):
        made.observe_many("s", 1e9 + part)
    found = row(made)
    expected = stats.t(999, offsets.mean(), stats.sem(offsets))
    assert found["sd"] == approx(expected.std(), rel=1e-12)
    assert (found["lower"] - 1e9, found["upper"] - 1e9) == approx(expected.interval(0.95), abs=3e-7)


def test_waiting_times_give_the_chi_squared_interval():
    made = stream("exponential")
    made.observe_many("s", [0.5, 2.0, 1.5])
    found = row(made)
    assert (found["n"], found["total"], found["mle"], found["log_evidence"]) == (3, 4, 0.75, None)
    assert (found["lower"], found["upper"]) == approx(np.array(stats.chi2(6).interval(0.95)) / 8)
