"""`replay` and `load` of a large CSV, as whole commands, beside scripts that count the same with pandas and DuckDB."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.harness import Row, seconds, side_by_side
from tests.support import COMMAND, Daemon

ROWS = 10_000_000
CONFIG = '[streams.checkout]\nfamily = "bernoulli"\nlabels = ["variant", "country"]\n'
EVENTS = f"""
    SELECT i AS user,
           strftime(TIMESTAMP '2025-01-01' + to_seconds(i // 10), '%Y-%m-%dT%H:%M:%SZ') AS time,
           if(hash(i, 1) % 2 = 0, 'A', 'B') AS variant,
           'c' || hash(i // 2, 2) % 500 AS country,
           hash(i, 3) % 10 = 0 AS value
    FROM range({ROWS}) AS rows(i)
"""
PANDAS = """
import sys, pandas
rows = pandas.read_csv(sys.argv[1], engine="pyarrow", usecols=["variant", "country", "value"])
counts = rows.groupby(["variant", "country"])["value"].agg(["sum", "count"])
print(counts.reset_index().to_json(orient="values"))
"""
DUCKDB = """
import duckdb, json, sys
duckdb.sql("SET enable_progress_bar = false")
query = "SELECT variant, country, sum(value::INT), count(*) FROM read_csv(?) GROUP BY ALL ORDER BY ALL"
print(json.dumps(duckdb.execute(query, [sys.argv[1]]).fetchall()))
"""


# Rows that never repeat: a time in each, or a measurement in each.
VARIED = {
    "its own ISO time, with `half_life`": (
        'family = "bernoulli"\nhalf_life = "1h"',
        "strftime(make_timestamp(1735689600000000 + 37000 * i), '%Y-%m-%dT%H:%M:%S.%gZ') AS time, i % 7 = 0 AS value",
        "rows['w'] = 0.5 ** (((t := pandas.to_datetime(rows.time)).max() - t).dt.total_seconds() / 3600)\n"
        "found = (rows.w * rows.value).groupby(rows.key).sum()",
    ),
    "its own measurement": (
        'family = "normal"',
        "hash(i, 2) % 100000000 / 1e5 AS value",
        "found = rows.groupby('key').value.agg(['sum', 'count', 'var'])['sum']",
    ),
}


def counts(summary):
    return sorted([*row["labels"].values(), row["total"], row["n"]] for row in summary)


def varied(name, settings, columns, script):
    script = (
        f"import sys, pandas\nrows = pandas.read_csv(sys.argv[1], engine='pyarrow')\n{script}\nprint(found.to_json())"
    )
    with tempfile.TemporaryDirectory() as folder:
        path, config, found = Path(folder, "events.csv"), Path(folder, "updater.toml"), {}
        config.write_text(f'[streams.s]\nlabels = ["key"]\n{settings}')
        duckdb.sql(f"SELECT 'k' || hash(i) % 100 AS key, {columns} FROM range({ROWS}) AS rows(i)").write_csv(str(path))
        ours, theirs = side_by_side(
            lambda: seconds(lambda: found.update(ours=output(*COMMAND, "replay", config, path, "--json"))),
            lambda: seconds(lambda: found.update(theirs=output(sys.executable, "-c", script, path))),
        )
    totals = {row["labels"]["key"]: row["total"] for row in found["ours"]["streams"]["s"]}
    assert totals.keys() == found["theirs"].keys()
    assert all(math.isclose(totals[key], total, rel_tol=1e-8) for key, total in found["theirs"].items())
    return Row(f"`replay` where each row has {name}", ours, "s", "pandas", theirs)


def output(*command):
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def run():
    duckdb.sql("SET enable_progress_bar = false")
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, CONFIG) as daemon:
        path = Path(folder, "events.csv")
        duckdb.sql(EVENTS).write_csv(str(path))

        def pandas():
            return output(sys.executable, "-c", PANDAS, path)

        def sql():
            return output(sys.executable, "-c", DUCKDB, path)

        def replay():
            return counts(output(*COMMAND, "replay", daemon.path, path, "--json")["streams"]["checkout"])

        def load():
            daemon.ask("reset", "checkout")
            output(*COMMAND, "load", path, "--connect", daemon.serve, "--json")
            return counts(daemon.ask("summary", "checkout"))

        expected = pandas()
        assert replay() == expected and len(expected) == 1000

        def timed(work):
            def checked():
                assert work() == expected

            return lambda: seconds(checked)

        replayed, loaded, theirs, queried = side_by_side(timed(replay), timed(load), timed(pandas), timed(sql))
    peer = "pandas with pyarrow"
    yield Row(f"`replay` of a {ROWS:,}-row CSV, whole command", replayed, "s", peer, theirs)
    yield Row("The same", replayed, "s", "DuckDB", queried)
    yield Row("`load` of the same, checked first, until on disk", loaded, "s", peer, theirs)
    yield from (varied(name, *parts) for name, parts in VARIED.items())
