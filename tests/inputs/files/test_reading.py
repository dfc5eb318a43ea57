"""Whole files through a config."""

import pytest

from updater.config import parse_config
from updater.ingest.plan import Plan
from updater.inputs.files import source
from updater.inputs.files.columns import as_coded
from updater.inputs.files.reading import open_readings
from updater.replay import Replay

ARMS = 'family = "bernoulli"\nlabels = ["variant"]\n'
SECONDS = 'family = "normal"\nfields = { value = "Seconds engaged" }'
WANTED = "Nth day,Seconds engaged\n0000,40\n0001,50\n0002,60\n"


@pytest.fixture
def replay(tmp_path):
    def replay(settings, content):
        (tmp_path / "f").write_text(content)
        return Replay(parse_config(f"[streams.s]\n{settings}"), [tmp_path / "f"])

    return replay


def totals(replayed):
    return {"".join(row["labels"].values()): (row["total"], row["n"]) for row in replayed.result()["streams"]["s"]}


@pytest.mark.parametrize(
    "other",
    [
        "# Start date: 20260301\nNth day,Sessions per user\n0000,1\n0001,2\n",
        "# Start date: 20260301\nCountry,Users\nGermany,7\n",
        "Country,Users\nGermany,7\n",
        "Page,Views,Users\n" + "/,7,3\n" * 150,
    ],
    ids=["shares a name", "has a comment", "has neither", "is long and wider"],
)
@pytest.mark.parametrize("order", ["wanted other", "other wanted", "other wanted other", "wanted other wanted"])
def test_only_the_table_that_has_the_columns_is_read(replay, other, order):
    replayed = replay(SECONDS, "\n".join({"wanted": WANTED, "other": other}[name] for name in order.split()))
    tables = order.count("wanted")
    assert (totals(replayed), replayed.outcome.rejected) == ({"": (150 * tables, 3 * tables)}, 0)
    assert replayed.outcome.notes()


@pytest.mark.parametrize("block", range(50, 70, 3))
def test_another_table_is_found_wherever_a_block_ends(replay, monkeypatch, block):
    monkeypatch.setattr(source, "BLOCK_BYTES", block)
    replayed = replay(SECONDS, WANTED + "\n# Start date: 20260301\nNth day,Sessions\n" + "0000,1\n" * 40)
    assert (totals(replayed), replayed.outcome.rejected) == ({"": (150, 3)}, 0)


@pytest.mark.parametrize("bad", ["B,n/a", "A,oops", "B,oops", "B,", "Source: sales", "# paused"])
def test_a_bad_row_after_a_blank_line_does_not_end_the_table(replay, bad):
    replayed = replay(ARMS, f"variant,value\nA,1\n\n{bad}\nA,0\n")
    assert (totals(replayed), replayed.outcome.rejected) == ({"A": (1, 2)}, 1)


def test_spaces_and_unicode_form_make_no_new_key_in_csv(replay):
    replayed = replay(ARMS + 'where = { app = "web" }', "variant,value,app\né,1,web\n e\u0301\xa0,0, web \n")
    assert (totals(replayed), replayed.outcome.notes()) == ({"é": (1, 2)}, [])


def test_labels_in_json_stay_as_they_are_and_get_a_note(replay):
    replayed = replay(ARMS, '{"variant": "A", "value": 1}\n{"variant": "A ", "value": 1}\n')
    assert totals(replayed) == {"A": (1, 1), "A ": (1, 1)}
    assert "'A' and 'A ' in 'variant'" in replayed.outcome.notes()[0]


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("variant,value,User_ID\nA,1,007\nA,1,1.10 \nA,1,\n", {"id:user_id": ["007", "1.10 ", None]}),
        ('{"variant": "A", "value": 1, "user": "007"}\n', {"id:user": ["007"]}),
        ("variant,value\nA,1\n", {}),
        ("variant,value,user,user\nA,1,2,3\n", {}),
    ],
)
def test_ids_are_offered_as_they_are_written(tmp_path, content, ids):
    class WithIds(Plan):
        def sources(self, outside):
            return super().sources(outside) | {"id:user": ("user",), "id:user_id": ("user_id",)}

    (tmp_path / "f").write_text(content)
    plan = WithIds(parse_config(f"[streams.s]\n{ARMS}").streams["s"], [], False)
    with open_readings([tmp_path / "f"], [plan]) as (reading,):
        ((_, (events,)),) = reading.events()
    columns = {name: as_coded(column) for name, column in events.columns.items() if name.startswith("id:")}
    assert {name: [values[code] for code in codes] for name, (codes, values) in columns.items()} == ids


def test_rows_of_text_with_blank_lines_between_them_are_one_table(replay):
    replayed = replay('family = "bernoulli"\nsuccess = ["buy"]', "user,value\n\nadmin,view\n\nuser,buy\n\nguest,buy\n")
    assert (totals(replayed), replayed.outcome.notes()) == ({"": (2, 3)}, [])
