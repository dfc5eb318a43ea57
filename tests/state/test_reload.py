import pytest

from tests.support import engine
from updater.config import ConfigError, parse_config

S = '[streams.s]\nfamily = "categorical"\nlabels = ["v"]\ncategories = ["a", "b"]\n'
T = '[streams.t]\nfamily = "poisson"\n'
E = '[experiments.e]\nstream = "s"\narm = "v"\ncategory = "a"\ngoal = "higher"\n'
A = '[alerts.x]\nstream = "s"\nchange = true\n'


def fed(config):
    own = engine(config)
    own.observe_many("s", ["a", "b", "b"], v="A")
    own.flush()
    return own


@pytest.mark.parametrize("setting", ["", 'window = "1h"\n'])
def test_a_new_prior_and_new_categories_keep_the_data(setting):
    own = fed(S + setting + E + A)
    own.reload(parse_config(S.replace('"a", "b"', '"b", "c", "a"') + setting + "prior = { alpha = 2 }\n" + E + A))
    own.observe("s", "c", v="A")
    assert own.summary("s")[0]["posterior"] == {"alpha": [4, 3, 3]}
    arm = own.experiment("e")[0]["arms"]["A"]
    assert (arm["total"], arm["n"]) == (1, 4)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (T.replace(".t", ".s"), 'family = "categorical"'),
        (S.replace('["v"]', '["v", "w"]'), r'labels = \["v"\]'),
        (S.replace('"b"', '"c"'), "the category 'b'"),
        (S + 'window = "1h"', "no window"),
        (S + E.replace('"a"', '"b"'), "another category"),
    ],
)
def test_a_change_that_would_misread_data_is_refused_with_the_way_forward(config, cause):
    own = fed(S + E)
    before = own.summary("s")
    with pytest.raises(ConfigError, match=f"{cause}.*updater reset"):
        own.reload(parse_config(config))
    assert own.summary("s") == before


def test_what_leaves_the_config_keeps_its_data_until_it_is_reset():
    own = fed(S + E)
    before = own.summary("s"), own.experiment("e")
    own.reload(parse_config(T))
    own.observe("s", "a", v="A")
    assert (own.status()["retired"], own.status()["rejected"]) == (["s", "e"], {"unknown_stream": 1})
    own.reload(parse_config(S + E))
    assert (own.summary("s"), own.experiment("e")) == before
    own.reload(parse_config(T))
    own.reset("s")
    own.reload(parse_config(T.replace(".t", ".s")))
    assert (own.summary("s"), own.status()["retired"]) == ([], [])


def test_an_experiment_outlives_the_expiry_of_its_streams_keys():
    own = fed(S + 'expire = "1m"\n' + E)
    own.clock.now += 100
    own.reload(parse_config(T))
    own.reload(parse_config(S + E))
    assert (own.summary("s"), own.experiment("e")[0]["arms"]["A"]["n"]) == ([], 3)


def test_a_name_cannot_pass_between_a_stream_and_an_experiment():
    own = fed(S + T)
    with pytest.raises(ConfigError, match="a stored stream has this name"):
        own.reload(parse_config(S + E.replace("experiments.e", "experiments.t")))
