import math

import numpy as np
import pytest

from tests.support import engine
from updater.config import ConfigError, parse_config
from updater_client import RequestError

CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["v", "c"]\n'


@pytest.fixture
def own():
    made = engine(CONFIG)
    made.observe_many("s", [15, 4, 1, 9], trials=[35, 12, 10, 10], v=["A", "B", "A", "B"], c=["DE", "DE", "FR", "FR"])
    return made


def picked(rows):
    return [(*row["labels"].values(), row["n"]) for row in rows]


def test_the_jailer_has_every_summary_field(own):
    (row,) = own.summary("s", where={"v": "A", "c": "DE"})
    assert list(row) == "labels n total mean sd mode median lower upper mle posterior log_evidence updated".split()  # noqa: SIM905
    assert row["posterior"] == {"alpha": 16, "beta": 21}
    expected = {"mean": 16 / 37, "mode": 15 / 35, "sd": math.sqrt(0.00645880588982), "log_evidence": -25.4848066975}
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-9)


def test_where_picks_and_by_pools(own):
    assert picked(own.summary("s", by=["v"])) == [("A", 45), ("B", 22)]
    assert picked(own.summary("s", by=["c", "v"], where={"c": ["FR", "XX"]})) == [("FR", "A", 10), ("FR", "B", 10)]
    assert picked(own.summary("s", by=[])) == [(67,)]
    assert own.summary("s", by=[], where={"v": "Z"}) == []


def test_questions_pool_and_fall_back_on_the_prior(own):
    assert own.predict("s", where={"v": "A"})["mean"] == pytest.approx(17 / 47)
    assert own.probability("s", below=0.3, where={"v": "nobody"}) == pytest.approx(0.3)
    assert own.expect("s", lambda x: 1 / (1 + x), where={"v": "A", "c": "DE"}) == pytest.approx(0.700319845764)
    assert own.sample("s", 5, seed=np.int64(1)) == own.sample("s", 5, seed=1) != own.sample("s", 5, seed=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stream": "z"}, "unknown stream"),
        ({"by": ["cc"]}, "did you mean 'c'"),
        ({"where": {"vv": 1}}, "did you mean 'v'"),
        ({"where": {"v": None}}, "where"),
        ({"sort": "meen"}, "did you mean 'mean'"),
        ({"limit": -1}, "limit"),
    ],
)
def test_a_wrong_query_says_why(own, arguments, message):
    with pytest.raises(RequestError, match=message):
        own.summary(**({"stream": "s"} | arguments))


def test_many_keys_page_sort_and_pool():
    own, size = engine(CONFIG), 40_000
    trials = np.random.default_rng(0).permutation(size) + 1
    own.observe_many("s", 0, trials=trials, v=np.arange(size), c=np.arange(size) % 3)
    assert sorted(row["n"] for row in own.summary("s", fields=["n"])) == list(range(1, size + 1))
    assert [row["n"] for row in own.summary("s", sort="-mean", limit=20)] == list(range(1, 21))
    assert [row["labels"]["v"] for row in own.summary("s", sort="-v", limit=3)] == ["9999", "9998", "9997"]
    assert picked(own.summary("s", by=["c"])) == [(str(c), trials[c::3].sum()) for c in range(3)]
    assert next(own.pages("s", search="3999"))["matched"] == sum("3999" in str(v) for v in range(size))


def test_a_key_removed_between_pages_is_left_out_and_no_other():
    own = engine(CONFIG)
    own.observe_many("s", 0, trials=np.arange(1, 20_001), v=np.arange(1, 20_001), c=np.arange(20_000) % 2)
    pages = own.pages("s", fields=["n"])
    next(pages)
    own.reset("s", where={"c": 0})
    rest = [pair for page in pages for pair in zip(page["labels"]["v"], page["columns"]["n"], strict=True)]
    assert len(rest) > 8000
    assert all(int(label) == n and n % 2 == 0 for label, n in rest)


def test_an_exported_prior_goes_on_and_is_refused_on_its_own_data(own):
    prior = own.export_prior("s", where={"v": "A", "c": "DE"})
    config = CONFIG + f'prior = {{ alpha = {prior["alpha"]}, beta = {prior["beta"]}, data = "{prior["data"]}" }}'
    with pytest.raises(ConfigError, match="count twice"):
        own.reload(parse_config(config))
    own.reset("s")
    own.reload(parse_config(config))
    own.observe("s", 5, trials=10, v="A", c="DE")
    own.reload(parse_config(config))
    assert own.summary("s")[0]["posterior"] == {"alpha": 21, "beta": 26}


def test_a_batch_with_a_key_counts_once(own):
    request = {"op": "ingest", "stream": "s", "json": b'[{"value": 1, "v": "N", "c": ""}, {}]', "once": {"key": "k"}}
    first, again = own.request(request), own.request(request)
    assert (first["accepted"], first["repeat"], first["rejections"][0]["row"]) == (1, False, 1)
    assert again == first | {"repeat": True}
    assert picked(own.summary("s", where={"v": "N"})) == [("N", "", 1)]


def test_a_reset_between_pages_is_not_taken_for_the_end():
    own = engine(CONFIG)
    own.observe_many("s", 0, v=np.arange(5000), c=0)
    pages = own.pages("s")
    next(pages)
    own.reset("s")
    with pytest.raises(RequestError, match="ask again"):
        next(pages)
