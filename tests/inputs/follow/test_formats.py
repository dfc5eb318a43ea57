"""Lines to fields."""

import re
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.inputs.follow.support import NOW, Rig, append
from updater.config import ConfigError, parse_config
from updater.inputs.follow import combined

LINE = '192.0.2.7 - ann b [08/Jan/2027:11:32:32 +0100] "GET /a/é?b=1&c=? HTTP/1.1" 404 512 "https://x/" "curl/8 (a b)"'
FIELDS = {
    "remote_addr": "192.0.2.7",
    "remote_user": "ann b",
    "time": datetime.fromisoformat("2027-01-08T10:32:32Z").timestamp(),
    "method": "GET",
    "path": "/a/é",
    "query": "b=1&c=?",
    "protocol": "HTTP/1.1",
    "status": 404,
    "bytes": 512,
    "referer": "https://x/",
    "user_agent": "curl/8 (a b)",
    "rest": None,
}
BY_ROUTE = """
[streams.s]
family = "bernoulli"
topic = "log"
labels = ["path"]
fields = { value = "status" }
success = { at_least = 400 }
window = "999d"
"""


def parsed(*lines):
    columns = combined.parse("".join(line + "\n" for line in lines).encode(), set(FIELDS), NOW)
    rows = range(columns.size)
    return [None if row in columns.malformed else {name: columns.cell(name, row) for name in FIELDS} for row in rows]


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("", "", {}),
        ('(a b)"', '(a b)"\r', {}),
        ('(a b)"', '(a b)" 0.017', {"rest": "0.017"}),
        ('(a b)"', '(a b)" "10.0.0.1"', {"rest": '"10.0.0.1"'}),
        (' "https://x/" "curl/8 (a b)"', "", {"referer": None, "user_agent": None}),
        (" 512 ", " - ", {"bytes": 0}),
        ("?b=1&c=?", "", {"query": None}),
        ("(a b)", r"\" 200 \\", {"user_agent": r"curl/8 \x22 200 \\"}),
        ("/a/é", "/" + "é" * 200, {"path": "/" + "é" * 200}),
        ("192.0.2.7", "2001:db8::1", {"remote_addr": "2001:db8::1"}),
        ("GET /a/é?b=1&c=? HTTP/1.1", r"\x16\x03", dict.fromkeys(["method", "path", "query", "protocol"])),
        ("GET /a/é?b=1&c=? HTTP/1.1", "", dict.fromkeys(["method", "path", "query", "protocol"])),
    ],
)
def test_the_fields_of_a_combined_line(old, new, changes):
    assert parsed(LINE, LINE.replace(old, new), "", LINE) == [FIELDS, FIELDS | changes, FIELDS]


@pytest.mark.parametrize(
    "bad",
    [
        "é",
        '"' * 9,
        LINE[:60],
        LINE[: LINE.index("512")],
        LINE.replace("404", "4o4"),
        LINE.replace("404", "4040"),
        LINE.replace("Jan", "Jén"),
        LINE.replace("Jan", "Jnn"),
        LINE.replace("11:32", "25:32"),
        LINE[LINE.index("[") :],
    ],
)
def test_a_bad_line_costs_no_other(bad):
    assert parsed(bad, LINE, bad) == [None, FIELDS, None]


@given(
    st.lists(st.tuples(st.integers(0, len(LINE)), st.integers(0, 3), st.text('"\\ []?é0\0', max_size=2)), max_size=4)
)
def test_a_damaged_line_is_read_as_a_regular_expression_would_or_not_at_all(edits):
    line = LINE
    for place, length, text in edits:
        line = line[:place] + text + line[place + length :]
    first, damaged, last = parsed(LINE, line, LINE)
    assert first == last == FIELDS
    if damaged:
        match = re.match(r'(?:[^"\\]|\\.)+\[.{26}\]."(?:[^"\\]|\\.)*" (\d{3}) ', line)
        assert damaged["status"] == int(match[1])


def test_a_line_that_does_not_parse_is_rejected_with_its_reason_and_bad_bytes_cost_nothing(tmp_path):
    rig = Rig(tmp_path / "log", 'format = "combined"', BY_ROUTE)
    append(tmp_path / "log", f"{LINE}\nupstream timed out\n".encode() + LINE.encode("latin-1") + b"\n")
    assert rig.look().counts("path") == {"/a/é": 1, "/a/\ufffd": 1}
    assert rig.status["rejected"] == {"malformed": 1}
    assert rig.status["examples"]["malformed"] == "the line is not in the combined format: 'upstream timed out'"
    assert rig.engine.summary("s")[0]["updated"] == FIELDS["time"]


def test_json_lines_whatever_the_streams_format(tmp_path):
    rig = Rig(tmp_path / "log", streams=BY_ROUTE)
    append(tmp_path / "log", b'{"path": "/\xff", "status": "500"}\n{"path": "/a", "sta\n \n{"path": "/a"}\n')
    assert rig.look().counts("path") == {"/\ufffd": 1}
    assert rig.status["rejected"] == {"malformed": 1, "missing_value": 1}


def test_a_pattern_with_plain_groups_optional_ones_and_a_time(tmp_path):
    pattern = r"pattern = '\[(?<time>[^]]+)\] (GET|POST) (?P<path>\S+) (?:(?P<ms>[\d.]+)|-) (?P<unused>.*)'"
    streams = '[streams.s]\nfamily = "normal"\ntopic = "log"\nlabels = ["path"]\nwindow = "999d"\n'
    rig = Rig(tmp_path / "log", pattern, streams + 'fields = { value = "ms" }')
    head = "web [08/Jan/2027:11:32:32 +0100] "
    append(tmp_path / "log", f"{head}GET /a 1.5 x\n{head}POST /a 2 x\n{head}GET /a - x\n{head}PUT /a 9 x\n")
    assert rig.look().counts("path") == {"/a": 3.5}
    assert rig.status["rejected"] == {"missing_value": 1, "malformed": 1}
    assert rig.engine.summary("s")[0]["updated"] == FIELDS["time"]


def test_a_pattern_that_would_backtrack_for_ever_and_a_stream_that_reads_no_field(tmp_path):
    streams = '[streams.s]\nfamily = "poisson"\ntopic = "log"\nper = "1s"'
    rig = Rig(tmp_path / "log", "pattern = '^(?P<word>(a+)+)$'", streams)
    append(tmp_path / "log", "a" * 10_000 + "!\naaa\n")
    assert (rig.look().status["accepted"], rig.status["rejected"]) == (1, {"malformed": 1})


def test_lines_wait_while_no_stream_takes_their_topic(tmp_path):
    rig = Rig(tmp_path / "log", 'format = "combined"\ntopic = "lgo"', BY_ROUTE)
    append(tmp_path / "log", LINE + "\n")
    assert "no stream takes the topic 'lgo'" in rig.look().follower.status()["error"]
    rig.declare(tmp_path / "log", 'format = "combined"')
    assert rig.look().status["accepted"] == 1


@pytest.mark.parametrize(
    ("pattern", "complaint"),
    [("(?P<a>", "missing \\)"), ("(?=a)(?P<a>.)", "lookaround"), ("(a)", "name a group"), ("(?P<a>.)(?P<a>.)", "two")],
)
def test_a_mistake_in_a_pattern(pattern, complaint):
    with pytest.raises(ConfigError, match=f"inputs.log: pattern: .*{complaint}"):
        parse_config(f"[inputs.log]\nfollow = 'log'\npattern = '{pattern}'\n{BY_ROUTE}")
