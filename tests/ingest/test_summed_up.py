"""A row of a normal stream that stands for many values."""

import json

import numpy as np
import pytest

from tests.support import engine, updater
from updater_client import Rejected

CONFIG = '[streams.paid]\nfamily = "normal"\nlabels = ["shop"]\n'
VALUES = np.random.default_rng(1).normal(1e6, 3, 100)


def summed_up(values):
    return {"value": values.mean(), "sample_size": len(values), "sample_variance": values.var(ddof=1)}


def assert_holds(row, values):
    assert row["n"] == len(values)
    assert row["mean"] == pytest.approx(values.mean(), abs=1e-8)
    assert 2 * row["posterior"]["rate"] == pytest.approx(len(values) * values.var())


def test_it_equals_its_values_one_by_one():
    shop = engine(CONFIG)
    shop.observe("paid", shop="a", **summed_up(VALUES[:60]))
    shop.observe("paid", shop="a", **summed_up(VALUES[60:98]))
    shop.observe("paid", VALUES[98], shop="a", sample_size=1)
    shop.observe("paid", VALUES[99], shop="a")
    assert_holds(shop.summary("paid")[0], VALUES)


@pytest.mark.parametrize("company", [{}, {"sample_size": 2, "sample_variance": 1}])
@pytest.mark.parametrize(
    "fields",
    [{"sample_size": 5}, {"sample_size": 5, "sample_variance": -1}, {"sample_size": 0}, {"sample_variance": 4}],
)
def test_a_row_that_lacks_a_part_is_rejected(fields, company):
    shop = engine(CONFIG)
    shop.observe("paid", 3, shop="a", **company)
    shop.observe("paid", 3, shop="b", **fields)
    with pytest.raises(Rejected, match="sample_"):
        shop.flush()
    assert [row["labels"] for row in shop.summary("paid")] == [{"shop": "a"}]


def test_a_file_may_leave_the_variance_of_one_value_empty(tmp_path):
    (tmp_path / "shop.toml").write_text(CONFIG)
    (tmp_path / "paid.csv").write_text("shop,value,sample_size,sample_variance\na,2,3,1\na,6,1,\n")
    ran = updater("replay", tmp_path / "shop.toml", tmp_path / "paid.csv", "--json")
    assert (ran.returncode, ran.stderr) == (0, "")
    assert_holds(json.loads(ran.stdout)["streams"]["paid"][0], np.array([1, 2, 3, 6]))


@pytest.mark.parametrize("at_once", [False, True])
def test_a_whole_total_replaces_those_before_it_across_a_crash(start, at_once):
    daemon = start(CONFIG + 'cumulative = "latest"')
    corrected = VALUES[:80] + 5  # It has as many values as the row that it replaces.
    with daemon.client() as client:
        for day, values in (1, VALUES[:80]), (3, corrected), (3, corrected), (2, VALUES):
            client.observe("paid", shop="a", time=f"2024-05-0{day}", **summed_up(values))
            if not at_once:
                client.flush()
    daemon.kill()
    assert_holds(daemon.start().ask("summary", "paid")[0], corrected)
