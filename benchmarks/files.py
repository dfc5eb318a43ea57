"""`replay` and `load` of a large CSV, as whole commands, beside a pandas script that counts the same."""

import json
import os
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
counts = pandas.read_csv(sys.argv[1]).groupby(["variant", "country"])["value"].agg(["sum", "count"])
print(counts.reset_index().to_json(orient="values"))
"""


def counts(summary):
    return sorted([*row["labels"].values(), row["total"], row["n"]] for row in summary)


def run():
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, CONFIG) as daemon:
        path = Path(folder, "events.csv")
        duckdb.sql(EVENTS).write_csv(str(path))
        # Both sides run from compiled bytecode, as installed packages do.
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}

        def output(*command):
            return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=settings).stdout)

        def pandas():
            return output(sys.executable, "-c", PANDAS, path)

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

        replayed, loaded, theirs = side_by_side(timed(replay), timed(load), timed(pandas))
    peer = "pandas read_csv and groupby"
    yield Row(f"`replay` of a {ROWS:,}-row CSV, whole command", replayed, "s", peer, theirs, 2)
    yield Row("`load` of the same, checked first, until on disk", loaded, "s", peer, theirs)
