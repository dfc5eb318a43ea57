import json
import signal
import socket
import subprocess
from importlib.resources import files
from urllib.request import ProxyHandler, build_opener

from tests.support import COMMAND, engine, free_port, updater, wait_for
from updater.cli.traffic import STEP_S, World


def test_the_demo_prints_a_dashboard_that_has_traffic_and_stops_quietly():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "demo", "--port", "0", "--seconds", "60"], **pipes) as demo:
        url, opener = demo.stdout.readline().removeprefix("Dashboard: ").strip(), build_opener(ProxyHandler({}))
        wait_for(lambda: all(it["lines"] for it in json.load(opener.open(f"{url}/api/views/overview"))["streams"]))
        demo.send_signal(signal.SIGINT)
        _, log = demo.communicate()
    assert demo.returncode == 0 and {line.split()[1] for line in log.splitlines()} == {"info"}, log


def test_the_first_minute_has_a_verdict_an_outage_and_a_recovery():
    demo = engine(files("updater.cli").joinpath("demo.toml").read_text())
    world, story = World(demo), {}
    for step in range(1, 451):
        demo.clock.now += STEP_S
        world.step(step * STEP_S)
        if step % 50 == 0:
            demo.flush()
            story[step // 10] = demo.experiment("button")[0]["winner"], [it["labels"] for it in demo.alerts()]
    assert story[5] == (None, []) and story[25][1] == [{"service": "payments"}] and story[45] == ("B", [])
    assert demo.experiment("layout")[0]["verdict"] == "collecting"
    [shipping] = demo.experiment("shipping")
    assert (shipping["winner"], shipping["metrics"]["errors"]["arms"]["free"]["guardrail"]) == ("free", "passed")


def test_a_machine_that_allows_a_step_every_three_seconds_still_shows_the_outage():
    demo = engine(files("updater.cli").joinpath("demo.toml").read_text())
    world = World(demo)
    for elapsed in range(3, 27, 3):
        demo.clock.now += 3
        world.step(elapsed)
    assert [it["labels"] for it in demo.alerts()] == [{"service": "payments"}]


def test_a_port_that_is_taken_names_the_option():
    with socket.create_server(("127.0.0.1", port := free_port())):
        ran = updater("demo", "--port", port)
    assert ran.returncode == 1 and "--port 0" in ran.stderr
