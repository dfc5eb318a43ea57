"""Runs the Node client's own tests, in clients/js/test, against this Python's daemon."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.plain import Plain
from tests.support import wait_for

FOLDER = Path(__file__).parents[2] / "clients" / "js"
UNTIL_INPUT_ENDS = """
import { Client } from "./src/index.js";
const client = new Client(process.argv[1]);
let pairs = 0;
const load = setInterval(() => {
  for (let i = 0; i < 100; i++, pairs++) for (const value of [true, false]) client.observe("coin", value);
}, 2);
for await (const _ of process.stdin);
clearInterval(load);
await client.close();
console.log(pairs);
"""


@pytest.fixture
def node():
    lacking = pytest.fail if os.environ.get("UPDATER_TEST_EVERYTHING") else pytest.skip
    if not shutil.which("node"):
        lacking("Node is not installed")
    if not (FOLDER / "node_modules").is_dir():
        lacking("clients/js/node_modules is missing: run `npm install --no-package-lock` in clients/js")
    return "node"


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("test/*.test.js")))
def test_node_client(node, name):
    done = subprocess.run(
        [node, "--test", "--test-timeout=240000", "--test-reporter=spec", f"test/{name}"],
        cwd=FOLDER,
        env=os.environ | {"UPDATER_TEST_PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_totals_are_exact_when_a_clusters_worker_is_killed(node, tmp_path):
    with Plain(tmp_path, '[streams.coin]\nfamily = "bernoulli"') as cluster:
        workers = dict(zip(("worker-1", "worker-2"), cluster.start_workers(1, 2), strict=True))

        def busy():
            return [worker["name"] for worker in cluster.workers() if worker["accepted"] and worker["name"] in workers]

        command = [node, "--input-type=module", "-e", UNTIL_INPUT_ENDS, cluster.serve]
        with subprocess.Popen(command, cwd=FOLDER, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sender:
            workers.pop(wait_for(busy)[0]).kill()
            wait_for(busy)
            pairs = int(sender.communicate()[0])
        (row,) = cluster.ask("summary", "coin")
        assert (row["n"], row["total"]) == (2 * pairs, pairs)
