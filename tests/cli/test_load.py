"""`load` against a real daemon, and `replay` as a command."""

import gzip
import hashlib
import json
import os
import pty
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.support import COMMAND, engine, updater
from updater.inputs.files import loading
from updater.inputs.files.outcome import Outcome
from updater.inputs.files.reading import open_readings
from updater_client import Unreachable

ARMS = '[streams.s]\nfamily = "bernoulli"\nlabels = ["variant"]\n'
PUBLIC = """
[streams.cats]
family = "bernoulli"
labels = ["variant"]
fields = { value = "retention_7", variant = "version" }
[streams.kicks]
family = "poisson"
fields = { value = "deaths" }
where = { fisher = "yes" }
[streams.status]
family = "categorical"
categories = ["200", "304", "404", "other"]
other = "other"
fields = { value = "status" }
[streams.nginx]
family = "poisson"
cumulative = true
time_format = "ms"
fields = { time = "timestamp", value = ["server_zones", "hg.nginx.org", "responses", "2xx"] }
[streams.clicks]
family = "bernoulli"
fields = { value = "Website Clicks", trials = "Impressions" }
"""


def totals(daemon, stream="s"):
    return [(row["total"], row["n"]) for row in daemon.ask("summary", stream)]


def saved(path, content):
    path.write_text(content)
    return path


def test_public_data(start, data):
    daemon = start(PUBLIC)
    names = ["cookie_cats.csv", "horse_kicks.csv", "apache_access.jsonl", "nginx_plus_counters.jsonl"]
    done = daemon.command("load", *(data / name for name in [*names, "marketing_control_group.csv"]))
    assert done.returncode == 1
    assert done.stderr.count("rejected: ") == 1 and "marketing_control_group.csv, line 6: " in done.stderr
    assert totals(daemon, "cats") == [(8502, 44700), (8279, 45489)]
    assert totals(daemon, "kicks") == [(122, 200)]
    assert totals(daemon, "status") == [({"200": 9126, "304": 445, "404": 213, "other": 216}, 10_000)]
    assert totals(daemon, "nginx")[0][0] == 279
    assert totals(daemon, "clicks") == [(154_303, 3_177_233)]


def test_content_counts_once_for_each_stream_unless_asked_again(start, tmp_path):
    daemon, content = start(ARMS + ARMS.replace(".s]", ".t]")), "variant,value\nA,1\nA,0\n"
    path = saved(tmp_path / "a.csv", content)
    assert daemon.command("load", path, path, "--stream", "s").stdout == "s: 2 accepted\n"
    daemon.kill()
    daemon.start()
    done = daemon.command("load", "-", input=gzip.compress(content.encode()), text=False)
    assert done.returncode == 0 and b"already loaded into stream 's'; --again" in done.stderr
    assert totals(daemon) == totals(daemon, "t") == [(1, 2)]
    daemon.command("load", path, "--again", "--stream", "t")
    daemon.ask("reset", "s")
    daemon.command("load", path)
    assert (totals(daemon), totals(daemon, "t")) == ([(1, 2)], [(2, 4)])


class Cut:
    """A client that loses the reply to one ingest request, after the daemon has acted on it."""

    def __init__(self, client, requests):
        self.client, self.requests = client, requests

    def request(self, request):
        reply = self.client.request(request)
        self.requests -= request["op"] == "ingest"
        if not self.requests:
            raise Unreachable
        return reply


@pytest.mark.parametrize("again", [False, True])
def test_a_load_cut_at_any_request_is_finished_by_running_it_again(start, tmp_path, monkeypatch, again):
    monkeypatch.setattr(loading, "REQUEST_ROWS", 3)
    daemon = start(ARMS)
    rows = "".join(f"?,1,{trials}\n\n?,0,{trials}\n" for trials in range(1, 6))  # equal rows would go as one
    paths = [saved(tmp_path / arm, "variant,value,trials\n" + rows.replace("?", arm)) for arm in "AB"]

    def run(client, again):
        with open_readings(paths, loading.plans_of(client)) as readings:
            loading.load(client, readings, Outcome(readings), again, lambda work, share: None)

    with daemon.client() as client:
        for requests in range(1, 12):  # all but the last, which leaves nothing to do
            client.reset("s")
            if again:
                run(client, False)
            with pytest.raises(Unreachable):
                run(Cut(client, requests), again)
            run(client, again)
            assert totals(daemon) == [(5 + 5 * again, 30 + 30 * again)] * 2, requests


def test_nothing_is_sent_if_any_file_is_ambiguous(start, tmp_path):
    daemon = start(ARMS)
    paths = saved(tmp_path / "a", "variant,value\nA,1\n"), saved(tmp_path / "b", 'variant,value,trials\nA,1,"1,234"')
    done = daemon.command("load", *paths)
    assert (done.returncode, totals(daemon), done.stderr.count("\n")) == (1, [], 1)
    assert "line 2: '1,234'" in done.stderr and "--decimal point" in done.stderr
    assert daemon.command("load", *paths, "--decimal", "point").returncode == 0
    assert totals(daemon) == [(2, 1235)]


def test_rows_too_large_for_one_request(start, tmp_path):
    labels = [*(f"{number:04}" * 1000 for number in range(4300)), "x" * 5000]
    daemon = start(ARMS)
    parquet.write_table(pa.table({"variant": labels, "value": ["1"] * len(labels)}), tmp_path / "a.parquet")
    done = daemon.command("load", tmp_path / "a.parquet", "--json")
    assert json.loads(done.stdout)["streams"] == {"s": {"accepted": 4300, "ignored": 0, "rejected": {"bad_label": 1}}}
    assert "a.parquet, row 4301: variant must be" in done.stderr


def test_older_counter_readings_are_pointed_out(start, tmp_path):
    daemon = start('[streams.s]\nfamily = "poisson"\ncumulative = true\n')
    paths = [saved(tmp_path / f"{day}", f"time,value\n2020-01-0{day},{day}\n") for day in (2, 1)]
    assert "load the oldest first" in daemon.command("load", *paths).stderr


def test_mistakes_get_one_line(start, tmp_path):
    daemon, path = start(ARMS), saved(tmp_path / "a", "arm,value\nA,1\n")
    for arguments, status, words in [
        ([path, "--stream", "ss"], 2, "did you mean 's'"),
        ([tmp_path / "none"], 2, "does not exist"),
        ([path], 1, "needs the column 'variant'"),
    ]:
        done = daemon.command("load", *arguments)
        assert (done.returncode, done.stderr.count("\n")) == (status, 1) and words in done.stderr


def test_replay_prints_json_and_lists_rejections(tmp_path):
    config = saved(tmp_path / "c.toml", ARMS)
    done = updater("replay", config, "-", "--json", input="Variant;Value\r\nA;TRUE\r\nA;\x1b[2J\r\nA;no\r\n")
    result = json.loads(done.stdout)
    assert (done.returncode, result["experiments"], result["alerts"]) == (1, {}, [])
    assert [row["posterior"] for row in result["streams"]["s"]] == [{"alpha": 2, "beta": 2}]
    assert done.stderr.startswith("rejected: standard input, line 3: value must be") and "\x1b" not in done.stderr
    assert list(tmp_path.iterdir()) == [config]


def test_replay_shows_a_progress_bar_on_a_terminal(tmp_path):
    config, path = saved(tmp_path / "c.toml", ARMS), saved(tmp_path / "[red].csv", "variant,value\nA,1\n")
    ours, theirs = pty.openpty()
    settings = os.environ | {"TERM": "xterm", "COLUMNS": "300"}
    done = subprocess.run([*COMMAND, "replay", config, path], stdout=subprocess.PIPE, stderr=theirs, env=settings)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", 0) as terminal:
        while more := terminal.read(4096):
            shown += more
    assert b"[red].csv" in shown and b"100%" in shown
    assert b"s: 1 accepted" in done.stdout


def test_a_file_that_has_grown_counts_only_its_new_rows(start, tmp_path):
    daemon, rows = start(ARMS), "variant,value\n" + "A,1\nA,0\n" * 1000
    for more, options, expected in (("", [], 2000), ("A,1\n" * 5, [], 2005), ("A,1\n" * 7, ["--again"], 4012)):
        assert daemon.command("load", saved(tmp_path / "log.csv", rows + more), *options).returncode == 0
        assert totals(daemon)[0][1] == expected
    other = saved(tmp_path / "other.csv", rows + "A,0\n" * 9)
    assert "would count twice" in daemon.command("load", other).stderr and totals(daemon)[0][1] == 4012
    assert daemon.command("load", other, "--again").returncode == 0
    assert totals(daemon)[0][1] == 4012 + 2009


def test_a_file_that_grows_while_it_is_loaded_counts_each_row_once(start, tmp_path):
    daemon, path = start(ARMS), saved(tmp_path / "log.csv", "variant,value\n" + "A,1\n" * 2000)

    def grow(work, share):
        saved(path, path.read_text() + "A,1\n")

    with daemon.client() as client, open_readings([path], loading.plans_of(client)) as readings:
        loading.load(client, readings, Outcome(readings), False, grow)
    daemon.command("load", path)
    assert totals(daemon) == [(2002, 2002)]


def test_json_is_printed_in_ascii(tmp_path):
    label = "é\x9b2J\U0001f600"
    path = saved(tmp_path / "a.csv", f"variant,value\n{label},1\n")
    printed = updater("replay", saved(tmp_path / "c.toml", ARMS), path, "--json").stdout
    assert printed.isascii() and json.loads(printed)["streams"]["s"][0]["labels"] == {"variant": label}


def load_here(client, path):
    """As the command does, without the start of a process."""
    with open_readings([path], loading.plans_of(client)) as readings:
        outcome = Outcome(readings)
        loading.load(client, readings, outcome, False, lambda work, share: None)
    return outcome


def test_a_small_file_is_known_by_its_path(start, tmp_path):
    daemon, rows = start(ARMS), "variant,value\nA,1\n"
    with daemon.client() as client:
        for count in (1, 2, 2, 5, 3000, 3001):
            load_here(client, saved(tmp_path / "log.csv", rows + "A,0\n" * count))
            assert totals(daemon) == [(1, 1 + count)]
        client.reset("s")
        load_here(client, saved(tmp_path / "monday.csv", rows))
        load_here(client, saved(tmp_path / "tuesday.csv", rows + "A,0\n"))
        assert totals(daemon) == [(2, 3)]
        load_here(client, saved(tmp_path / "monday.csv", "variant,value\nA,0\nA,0\nA,0\n"))
        assert totals(daemon) == [(2, 6)]


def test_receipts_that_name_no_path_are_honoured(start, tmp_path):
    daemon, rows = start(ARMS), "variant,value\n" + "A,1\n" * 2000
    whole, opening = (hashlib.sha256(text.encode()).hexdigest() for text in (rows, rows[:4096]))
    with daemon.client() as client:
        for key, end in [(f"file:{whole}", 2002), (f"file:opening:{opening}", len(rows))]:
            client.request({"op": "ingest", "stream": "s", "once": {"key": key, "end": end, "lasting": True}})
        load_here(client, saved(tmp_path / "log.csv", rows + "A,0\n"))
    assert totals(daemon) == [(0, 1)]


BERNOULLI, POISSON = 'family = "bernoulli"\n', 'family = "poisson"\n'
COUNTER = POISSON + "cumulative = true"


@pytest.mark.parametrize(
    ("settings", "content", "first", "total", "problem"),
    [
        (BERNOULLI, "value\n0\n1|\n1\n", 1, 2, None),
        (BERNOULLI, "value\n1\ntr|ue\n", 1, 2, None),
        (BERNOULLI, "value,note\n1,a\n1|,b\n", 1, 2, None),
        (BERNOULLI, "value,note\n1,a\n1,b|c\n", 2, 2, None),
        (BERNOULLI, 'value,note\n1,a\n1,"b\nc|d"\n', 1, 2, None),
        (BERNOULLI, '{"value": 1}\n{"val|ue": 1}\n', 1, 2, None),
        (BERNOULLI, "value,trials\n1,5\n2,10|0\n", 3, 3, None),
        (BERNOULLI + 'where = { app = "web" }', "value,app\n1,web\n1,w|eb\n", 1, 2, None),
        (BERNOULLI + "success = { at_least = 500 }", "value\n500\n2|00\n", 1, 1, None),
        (BERNOULLI + "success = { at_least = 500 }", "value\n500\n5|00\n", 1, 1, "cannot change a value"),
        (BERNOULLI + 'labels = ["arm"]', "value,arm\n1,A|B\n", 1, 1, "cannot take back"),
        (BERNOULLI + 'expire = "99999d"', "value,time\n1,176722|5600\n", 1, 1, "another time"),
        (POISSON + 'per = "1s"', "value\n3\n1|2\n5\n", 4, 20, None),
        (POISSON, "value\n3\n1|2\n5\n", 4, 9, "cannot change a value"),
        (COUNTER, "value\n0\n1|2\n15\n", 1, 15, None),
        (COUNTER + '\nper = "1s"', "time,value\n1600000000,0\n1600000010,1|2\n", 1, 12, None),
        (COUNTER, "value\n1000\n1100\n12|00\n1300\n", 100, 300, None),
        (COUNTER + '\nlabels = ["k"]', "k,value\na,100\nb,1\na,11|0\n", 0, 10, None),
        (COUNTER, "value\n1|2\n", 0, 0, "counter's start"),
        ('family = "normal"', "value\n3\n1|2\n", 4, 4, "cannot change a value"),
    ],
)
def test_a_half_written_line_is_put_right_or_reported(tmp_path, settings, content, first, total, problem):
    client = engine(f"[streams.s]\n{settings}")
    path = tmp_path / "log"

    def figures(source):
        return [(row["total"], row["n"]) for row in source.summary("s")]

    load_here(client, saved(path, content.split("|")[0]))
    assert sum(row[0] for row in figures(client)) == first
    rejections = list(load_here(client, saved(path, content.replace("|", ""))).rejections())
    assert not load_here(client, path).rejected
    assert sum(row[0] for row in figures(client)) == total
    if problem:
        assert len(rejections) == 1 and problem in rejections[0]
    else:
        at_once = engine(f"[streams.s]\n{settings}")
        load_here(at_once, path)
        assert (rejections, figures(client)) == ([], figures(at_once))


def test_a_half_written_line_is_put_right_after_a_restart(start, tmp_path):
    daemon, path = start(ARMS), saved(tmp_path / "log.csv", "variant,value,trials\nA,1,10")
    assert daemon.command("load", path).returncode == 0
    daemon.kill()
    daemon.start()
    done = daemon.command("load", saved(path, path.read_text() + "0\nA,2,5\n"))
    assert done.returncode == 0 and "line 2 was half written" in done.stderr
    assert totals(daemon) == [(3, 105)]


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_only_the_last_request_of_a_finished_load_says_that_no_more_is_to_come(tmp_path, is_interrupted):
    client, requests = engine(ARMS), []
    paths = [saved(tmp_path / arm, f"variant,value\n{arm},1\n") for arm in "AB"]

    def request(fields):
        requests.append(fields)
        return client.request(fields)

    def progress(work, share):
        if is_interrupted and work.startswith("loading"):
            raise KeyboardInterrupt

    with open_readings(paths, loading.plans_of(client)) as readings, suppress(KeyboardInterrupt):
        loading.load(SimpleNamespace(request=request), readings, Outcome(readings), False, progress)
    *earlier, last = [fields for fields in requests if fields["op"] == "ingest"]
    assert earlier and all(fields["more"] for fields in earlier)
    assert last["more"] if is_interrupted else last == {"op": "ingest", "stream": "s"}


def test_a_label_of_any_number_of_digits_is_loaded(start, tmp_path):
    daemon, path = start(ARMS), saved(tmp_path / "a", f'{{"variant": {10**30 + 1}, "value": 1}}')
    with daemon.client() as client:
        load_here(client, path)
    assert daemon.ask("summary", "s")[0]["labels"] == {"variant": str(10**30 + 1)}


def wide_export(path, ones, rows):
    header = ",".join(["variant", "value", *(f"event_property_{number}" for number in range(300))])
    saved(path, "\n".join([header, *(f"A,{int(row < ones)}" + ",x" * 300 for row in range(rows))]))


def sorted_export(path, ones, rows):
    saved(path, "variant,value\n" + "A,0\n" * (rows - ones) + "A,1\n" * ones)


def numbered_export(path, ones, rows):
    values = [int(row < ones) for row in range(rows)]
    parquet.write_table(pa.table({"row": range(rows), "variant": ["A"] * rows, "value": values}), path)


@pytest.mark.parametrize("export", [wide_export, sorted_export, numbered_export])
def test_exports_of_two_days_both_count_although_they_begin_alike(start, tmp_path, export):
    daemon = start(ARMS)
    monday, tuesday = tmp_path / "monday", tmp_path / "tuesday"
    for path, ones in ((monday, 30), (tuesday, 50)):
        export(path, ones, 2000)
        assert daemon.command("load", path).returncode == 0
    assert monday.read_bytes()[: loading.OPENING_BYTES] == tuesday.read_bytes()[: loading.OPENING_BYTES]
    assert daemon.accepted("s") == 4000
