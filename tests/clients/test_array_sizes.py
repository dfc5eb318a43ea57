import numpy as np

from updater_client.encoding import Coded, column_bodies

ROWS = 100_000


def sizes(**columns):
    return [body.events for body in column_bodies({"value": np.ones(ROWS, bool), **columns}, 80_000, 30_000)]


def test_rows_that_may_all_differ_go_in_smaller_messages():
    codes = np.zeros(ROWS, np.int8)
    routes = Coded(codes, list(range(200)))
    assert sizes(route=routes, region="eu") == [80_000, 20_000]
    assert sizes(route=routes, referrer=routes) == [30_000, 30_000, 30_000, 10_000]
    assert sizes(user=np.arange(ROWS, dtype=np.int32)) == [30_000, 30_000, 30_000, 10_000]
