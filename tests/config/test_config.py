import pytest

from updater.config import ConfigError, load_config, parse_config
from updater.config.values import duration

STREAM = '[streams.s]\nfamily = "bernoulli"\nlabels = ["v"]\n'


def faults(text):
    with pytest.raises(ConfigError) as caught:
        parse_config(text)
    return caught.value.faults


def test_the_defaults_are_loopback_and_a_stream_needs_only_its_family():
    config = parse_config('[streams.s]\nfamily = "poisson"')
    daemon, stream = config.daemon, config.streams["s"]
    assert (daemon.serve, daemon.listen, daemon.publish) == tuple(f"tcp://127.0.0.1:{p}" for p in (7401, 7402, 7403))
    assert (daemon.http, daemon.publish_every, daemon.insecure) == ("127.0.0.1:7480", 0.25, False)
    assert (stream.level, stream.max_keys, stream.format, stream.convert_within) == (0.95, 2e6, "msgpack", 30 * 86400)


def test_paths_are_relative_to_the_file_and_a_byte_order_mark_is_fine(tmp_path):
    (tmp_path / "c.toml").write_bytes(b"\xef\xbb\xbf" + STREAM.replace("\n", "\r\n").encode())
    assert load_config(tmp_path / "c.toml").daemon.state_dir == str(tmp_path / "state")


@pytest.mark.parametrize(
    ("text", "seconds"), [("250ms", 0.25), ("10s", 10), ("1.5m", 90), ("1h", 3600), ("7d", 604800)]
)
def test_durations(text, seconds):
    assert duration(text) == seconds


def test_every_fault_is_reported_at_once():
    found = faults(f'[daemon]\npublish_evry = "1s"\n{STREAM}level = 95\nhalf_life = 5\n[streams.t]\nfamily = "poison"')
    assert len(found) == 4
    assert "did you mean 'publish_every'" in found[0]
    assert "streams.t: unknown family 'poison'; did you mean 'poisson'?" in found


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no streams"),
        ("[streams", "not valid TOML"),
        ("[stream.s]\n" + STREAM, "did you mean 'streams'"),
        ('[streams."a/b"]\nfamily = "poisson"', 'no "/"'),
        ("[streams.s]\nlabels = []", "family is missing"),
        ('[streams.s]\nfamily = "categorical"', "at least two categories"),
        ('[streams.s]\nfamily = "categorical"\ncategories = [200, "200"]', "listed twice"),
        ('[streams.s]\nfamily = "categorical"\ncategories = ["a", "b"]\nother = "c"', "must be listed"),
        ('[streams.s]\nfamily = "poisson"\nlabels = "v"', "expected a list"),
        ('[streams.s]\nfamily = "poisson"\nlabels = ["value"]', "cannot be a label"),
        ('[streams.s]\nfamily = "poisson"\nsuccess = ["a"]', "needs a bernoulli"),
        (STREAM + "prior = { alpha = -1, beta = 1 }", "streams.s: prior:"),
        (STREAM + 'format = "jsn"', "did you mean 'json'"),
        (STREAM + 'fields = { valu = "x" }', "did you mean 'value'"),
        (STREAM + "success = { atleast = 5 }", "did you mean 'at_least'"),
        (STREAM + 'half_life = "1m"\nwindow = "1m"', "not both"),
        (STREAM + 'per = "1s"', "needs a poisson"),
        (STREAM + 'time_format = "iso"', "strptime"),
        (STREAM + 'time_format = "%b %d %H:%M:%S"', "with a year"),
        (STREAM + 'time_format = "%Y-%m-%d %H:%m"', "no part twice"),
        (STREAM + 'unit = "user"\nexpire = "1d"', "at least convert_within"),
        (STREAM + "fields = { v = { is = 89014103211118510720 } }", "too many digits"),
        (STREAM + '[experiments.e]\nstream = "s"\narm = "v"', "goal is missing"),
        (STREAM + '[experiments.e]\nstream = "s"\narm = "w"\ngoal = "lower"', "unknown label 'w'"),
        (STREAM + '[experiments.e]\nstream = "t"\narm = "v"\ngoal = "lower"', "unknown stream 't'"),
        (STREAM + '[alerts.a]\nstream = "s"\nabove = 0.1', "half_life is missing"),
        (STREAM + '[alerts.a]\nstream = "s"\nabove = 2\nhalf_life = "1m"', "write 2% as 0.02"),
        (STREAM + '[alerts.a]\nstream = "s"', "either a threshold"),
        ('[daemon]\nserve = "127.0.0.1:1"\n' + STREAM, "expected an address"),
        ('[access]\nkey = "a.key"\n' + STREAM, "go together"),
    ],
)
def test_a_mistake_is_named(text, cause):
    assert any(cause in fault for fault in faults(text))


@pytest.mark.parametrize("line", ['serve = "tcp://0.0.0.0:1"', 'listen = "tcp://*:1"', 'http = "[::]:1"'])
def test_binding_beyond_loopback_is_refused_unless_insecure(line):
    assert "insecure = true" in faults(f"[daemon]\n{line}\n{STREAM}")[0]
    assert parse_config(f"[daemon]\ninsecure = true\n{line}\n{STREAM}").daemon.insecure


def test_keys_open_the_sockets_but_not_http():
    access = '[access]\nkey = "d.key"\nclients = { read = ["c.pub"] }\n'
    (fault,) = faults(f'[daemon]\nserve = "tcp://*:1"\nhttp = "0.0.0.0:2"\n{access}{STREAM}')
    assert fault.startswith("daemon.http")


def test_a_bad_webhook_is_not_repeated():
    (fault,) = faults(STREAM + '[alerts.a]\nstream = "s"\nchange = true\nwebhook = "ftp://127.0.0.1/SECRET"')
    assert "SECRET" not in fault


@pytest.mark.parametrize(
    ("pasted", "name"), [('\u00a0"normal"', "no-break space"), ("“normal”", "left double quotation mark")]
)
def test_a_character_that_was_pasted_from_a_web_page_is_named(pasted, name):
    with pytest.raises(ConfigError, match=f"line 2.*{name}"):
        parse_config(f"[streams.s]\nfamily ={pasted}")
