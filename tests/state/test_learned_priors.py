"""Learned priors, as a user of an Engine sees them. Expected values come from the simulated truth, or from SciPy."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from tests.support import engine
from updater import limits
from updater.config import ConfigError, parse_config
from updater.inference.fit import Evidence
from updater.replay import Replay
from updater.state import learning

ROUTES = '[streams.s]\nfamily = "{}"\nlabels = ["route"]\nprior = "learned"\n'
ERRORS = ROUTES.format("bernoulli")
COUNTS = ROUTES.format("poisson")
SHARES = ROUTES.format("categorical") + 'categories = ["a", "b", "c"]\n'
SERVICES = '[streams.s]\nfamily = "bernoulli"\nlabels = ["service", "route"]\nprior = { learned_by = ["service"] }\n'


def names(count):
    return [f"r{number:05}" for number in range(count)]


def fed(config, values, **fields):
    made = engine(config)
    made.observe_many("s", values, route=names(len(values)), **fields)
    return made


def priors(made):
    return made.status()["streams"]["s"]["prior"]["priors"]


def judged(made, truth):
    """The squared error as a share of the raw rates', and the share of intervals that cover."""
    rows = made.summary("s", fields=["mean", "mle", "lower", "upper"])
    mean, raw, lower, upper = (
        np.array([list(row[name].values()) if np.ndim(truth) > 1 else row[name] for row in rows])
        for name in ("mean", "mle", "lower", "upper")
    )
    return ((mean - truth) ** 2).sum() / ((raw - truth) ** 2).sum(), np.mean((lower <= truth) & (truth <= upper))


def sizes(rng, count):
    """From 5 to 200, with as many keys in each doubling."""
    return np.exp(rng.uniform(np.log(5), np.log(200), count)).round().astype(int)


def services():
    """500 routes near 1%, 300 near 20%, and a service with too few to learn from."""
    rng = np.random.default_rng(0)
    rates = np.r_[rng.beta(5, 495, 500), rng.beta(20, 80, 300), [0.5] * 5]
    return {"value": rng.binomial(50, rates), "service": ["api"] * 500 + ["mail"] * 300 + ["new"] * 5}


def fed_services(config=SERVICES):
    data = services()
    return fed(config, data["value"], trials=50, service=data["service"])


@pytest.mark.parametrize(("alpha", "beta"), [(2, 98), (5, 95), (20, 180)])
def test_small_keys_have_a_third_of_the_error_and_are_covered(alpha, beta):
    rng = np.random.default_rng(1)
    rates, trials = rng.beta(alpha, beta, 3000), sizes(rng, 3000)
    error, coverage = judged(fed(ERRORS, rng.binomial(trials, rates), trials=trials), rates)
    assert error < 1 / 3 and 0.93 < coverage < 0.98


def test_the_same_for_rates_that_are_not_gamma_and_for_shares():
    rng = np.random.default_rng(2)
    rates, trials = rng.lognormal(-3, 0.45, 2000), sizes(rng, 2000)
    error, coverage = judged(fed(COUNTS, rng.poisson(trials * rates), exposure=trials), rates)
    assert error < 1 / 3 and 0.93 < coverage < 0.98
    shares = rng.dirichlet([70, 25, 5], 2000)
    made = engine(SHARES)
    for category, counts in zip("abc", rng.multinomial(trials, shares).T, strict=True):
        made.observe_many("s", [category] * 2000, count=counts, route=names(2000))
    error, coverage = judged(made, shares)
    assert error < 1 / 3 and 0.93 < coverage < 0.98


def test_intervals_cover_under_a_half_life():
    """Faded counts look more alike than they are. Taken at face value, a third of these intervals would cover."""
    rng = np.random.default_rng(3)
    rates = rng.beta(5, 95, 1500)
    made = engine(ERRORS + 'half_life = "10s"')
    trials = rng.poisson(3, (25, 1500))
    times = made.clock.now - np.repeat(np.arange(50, 0, -2), 1500)
    values = rng.binomial(trials, rates).ravel()
    made.observe_many("s", values, trials=trials.ravel(), route=names(1500) * 25, time=times)
    error, coverage = judged(made, rates)
    assert error < 0.5 and coverage > 0.93


@pytest.mark.parametrize(("config", "size"), [(ERRORS, "trials"), (COUNTS, "exposure")])
@pytest.mark.parametrize(("usual", "each", "broken"), [(1e-3, 100, 1), (1e-3, 10**6, 1), (1e-3, 100, 40), (0, 100, 1)])
def test_a_broken_key_is_not_hidden_and_does_not_spoil_the_rest(config, size, usual, each, broken):
    values = np.r_[[25] * broken, np.random.default_rng(4).binomial(each, usual, 2000)]
    made = fed(config, values, **{size: [100] * broken + [each] * 2000})
    (row,) = made.summary("s", where={"route": "r00000"})
    assert row["mean"] == approx(0.25, abs=0.006) and row["lower"] > 0.15
    (prior,) = priors(made)
    assert prior["mean"] == approx(1e-3, rel=0.2) if usual else prior["mean"] < 1e-3
    (healthy,) = made.summary("s", where={"route": "r01000"})
    assert 1e-4 < healthy["upper"] < 0.005


def test_a_rate_by_the_clock_and_its_sum():
    rng = np.random.default_rng(5)
    rates = np.r_[60, rng.gamma(50, 0.02, 999)]
    made = engine(COUNTS + 'per = "1m"')
    made.clock.now += 600
    counts = rng.poisson(10 * rates)
    made.observe_many("s", counts, route=names(1000))
    error, coverage = judged(made, rates)
    assert error < 1 / 3 and coverage > 0.93
    assert made.summary("s", limit=1)[0]["mean"] == approx(counts[0] / 10, rel=0.01)
    (total,) = made.summary("s", by=[])  # The fit has seen this data, and must not make the sum any surer.
    assert total["mean"] == approx(counts.sum() / 10, rel=1e-3)
    assert total["sd"] == approx(counts.sum() ** 0.5 / 10, rel=0.01)


@pytest.mark.parametrize(
    ("file", "alpha", "beta"), [("rat_tumours", 2.3416, 14.1148), ("lahman_career_batting", 74.636, 222.380)]
)
def test_published_fits(data, file, alpha, beta):
    """The strength differs a little: it is the weakest that a sample allows, with outliers set aside."""
    _, values, trials = pd.read_csv(data / f"{file}.csv").to_numpy().T
    (prior,) = priors(fed(ERRORS, values.astype(int), trials=trials.astype(int)))
    assert prior["mean"] == approx(alpha / (alpha + beta), rel=0.02)
    assert prior["strength"] == approx(alpha + beta, rel=0.15)


def test_the_default_holds_until_there_are_enough_keys_and_after_a_reset():
    made = fed(ERRORS, [1] * 19, trials=10)
    assert not priors(made) and made.summary("s")[0]["posterior"] == {"alpha": 2, "beta": 10}
    made.observe("s", 1, trials=10, route="one more")
    assert priors(made)[0]["keys"] == 20 and made.summary("s")[0]["mean"] < 0.11
    made.reset("s")
    assert not priors(made)


def test_it_follows_the_keys_and_is_forgotten_with_them():
    made = fed(ERRORS + 'window = "10m"', [1] * 100, trials=100)
    assert priors(made)[0]["mean"] == approx(0.01, rel=0.05)
    made.clock.now += 60
    made.observe_many("s", [3] * 10, trials=100, route=names(10))
    assert priors(made)[0]["mean"] == approx(130 / 11_000, rel=0.05)
    made.clock.now += 700
    assert not priors(made)


def test_every_answer_is_that_of_the_mixture_that_status_gives():
    made = fed_services()
    api, mail = priors(made)
    assert (api["labels"], api["keys"], mail["labels"]) == ({"service": "api"}, 500, {"service": "mail"})
    assert (api["mean"], mail["mean"]) == approx((0.01, 0.2), rel=0.1)
    rows = made.summary("s")
    for row, prior in ((rows[0], api), (rows[600], mail)):
        parts = prior["prior"]["mixture"]
        weights = np.array(
            [it["weight"] * stats.betabinom.pmf(row["total"], 50, it["alpha"], it["beta"]) for it in parts]
        )
        weights /= weights.sum()
        laws = stats.beta(
            [it["alpha"] + row["total"] for it in parts], [it["beta"] + 50 - row["total"] for it in parts]
        )
        where = {"route": row["labels"]["route"]}  # The service is not named.
        assert row["mean"] == approx(weights @ laws.mean())
        assert weights @ laws.cdf(row["upper"]) == approx(0.975)
        assert made.summary("s", where=where, by=["route"])[0]["mean"] == approx(row["mean"])
        assert made.probability("s", above=row["upper"], where=where) == approx(0.025)
        assert made.predict("s", 10, where=where)["mean"] == approx(10 * row["mean"])
        assert made.expect("s", lambda x: x, where=where) == approx(row["mean"])
        assert np.mean(made.sample("s", 4000, seed=1, where=where)) == approx(row["mean"], rel=0.05)
        assert made.export_prior("s", where)["mixture"] == [approx(it) for it in row["posterior"]["mixture"]]
        unseen = made.export_prior("s", prior["labels"] | {"route": "unseen"})
        assert unseen["mixture"] == [approx(it) for it in parts]
    assert rows[-1]["posterior"] == {"alpha": 1 + rows[-1]["total"], "beta": 51 - rows[-1]["total"]}
    assert [row["mean"] for row in made.summary("s", sort="mean")] == approx(sorted(row["mean"] for row in rows))


def test_a_pool_has_the_prior_that_all_its_keys_share():
    made = fed_services()
    pools = [*made.summary("s", by=["service"]), *made.summary("s", by=[])]
    assert ["mixture" in row["posterior"] for row in pools] == [True, True, False, False]


@pytest.mark.parametrize("by", [None, [], ["route"], ["service"], ["route", "service"]])
@pytest.mark.parametrize("routes", [["r00600"], ["r00000", "r00001", "r00600"]])
def test_the_past_has_the_same_priors_as_the_present(by, routes):
    made = fed_services()
    made.clock.now += 5
    asked = {"where": {"route": routes}, "by": by}
    means = approx([row["mean"] for row in made.summary("s", **asked)])
    assert [row["mean"] for row in made.summary("s", since="1h", **asked)] == means
    assert [row["mean"] for row in made.series("s", step="30m", since="1h", **asked)] == means
    chance = made.probability("s", above=0.1, where=asked["where"])
    assert made.probability("s", above=0.1, where=asked["where"], since="1h") == approx(chance)


def test_pools_of_past_rates_have_their_keys_and_their_cohorts_prior():
    made = engine(
        'streams.s = { family = "poisson", per = "1m", labels = ["zone", "service", "route"], '
        'prior = { learned_by = ["service"] } }'
    )
    service = np.arange(80) % 2
    made.clock.now += 600
    calls = np.random.default_rng(0).poisson(10 + 30 * service) + 1
    made.observe_many("s", calls, zone=service, service=service, route=np.arange(80))
    assert len(priors(made)) == 2
    present = made.summary("s", by=["zone"])
    past = made.summary("s", by=["zone"], since="1h")
    assert all("mixture" in row["posterior"] for row in past)
    assert [row["sd"] for row in past] == approx([row["sd"] for row in present])


def test_only_the_largest_values_get_a_prior(monkeypatch):
    monkeypatch.setattr(limits, "LEARNED_PRIORS", 1)
    made = fed_services()
    assert [prior["labels"] for prior in priors(made)] == [{"service": "api"}]
    assert "mixture" not in made.summary("s", where={"service": "mail"})[0]["posterior"]


def test_arms_keep_the_default_prior():
    test = '[experiments.e]\nstream = "s"\narm = "service"\ncontrol = "api"\ngoal = "lower"\nsplit = "any"\n'
    test += 'where = { route = ["r00000", "r00600"] }\n'
    learned = fed_services(SERVICES + test)
    plain = fed_services(SERVICES.partition("prior")[0] + test)
    assert priors(learned) and learned.experiment("e") == plain.experiment("e")


def test_a_reload_keeps_the_prior_unless_it_would_be_misread():
    made = engine(SHARES)
    made.observe_many("s", ["a", "b"] * 50, route=names(100))
    before = made.status()["streams"]["s"]["prior"]
    made.clock.now += 1
    made.reload(parse_config(SHARES + "level = 0.9"))
    assert made.status()["streams"]["s"]["prior"] == before
    made.reload(parse_config(SHARES.replace('"a"', '"z", "a"')))
    assert np.round(priors(made)[0]["mean"][1:3], 1).tolist() == [0.5, 0.5]
    made.reload(parse_config(SHARES.replace('"a"', '"z", "a"').replace("learned", "uniform")))
    assert made.summary("s")[0]["posterior"] == {"alpha": [1, 2, 1, 1]}


def test_a_fit_is_made_in_small_steps_and_a_reset_calls_it_off(monkeypatch):
    rng = np.random.default_rng(6)
    made = fed(ERRORS, rng.binomial(1000, rng.beta(5, 95, 30_000)), trials=rng.integers(1000, 2000, 30_000))
    stream = made.node.state.streams["s"]
    rows = [0]  # whose evidence is worked out in each step
    evidence = Evidence.__call__

    def counted(self, logs):
        rows[-1] += len(self.stats)
        return evidence(self, logs)

    monkeypatch.setattr(Evidence, "__call__", counted)
    for _ in learning.study(stream, made.clock.now):
        rows.append(0)
    assert 0 < max(rows) < 40_000
    job = made.node.learn(stream, made.clock.now)
    next(job)
    made.reset("s")
    list(job)
    assert not priors(made)


@pytest.mark.parametrize("timed", [False, True])
def test_a_replay_ends_with_the_prior_of_all_its_rows(tmp_path, timed):
    """Also when they come in another order, and only a sample of the keys is used."""
    rng = np.random.default_rng(7)
    values = rng.binomial(30, rng.beta(5, 95, 5000))
    table = pd.DataFrame({"route": names(5000), "value": values, "trials": 30}).sample(frac=1, random_state=0)
    table.assign(time=1_700_000_000 + np.arange(5000)).to_csv(tmp_path / "rows.csv", index=False)
    replay = Replay(parse_config(ERRORS + ('expire = "30d"' if timed else "")), [tmp_path / "rows.csv"])
    assert priors(replay.engine) == priors(fed(ERRORS, values, trials=30))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (ROUTES.format("normal"), "only a bernoulli, poisson or categorical stream can learn its prior"),
        (ERRORS.replace("learned", "learnt"), "did you mean 'learned'"),
        (ERRORS.replace('["route"]', "[]"), "needs a label that is not in learned_by"),
        (SERVICES.replace('["service"]', '["route", "service"]'), "needs a label that is not in learned_by"),
        (SERVICES.replace('["service"]', '["servise"]'), "did you mean 'service'"),
        (SERVICES.replace('["service"]', '"service"'), "must be a list of labels"),
        (SERVICES.replace("}", ", alpha = 1 }"), "takes no other key"),
        (ROUTES.format("categorical") + f"categories = {names(101)}", "at most 100 categories"),
    ],
)
def test_mistakes_are_explained(config, message):
    with pytest.raises(ConfigError, match=f"(?i){message}"):
        parse_config(config)
