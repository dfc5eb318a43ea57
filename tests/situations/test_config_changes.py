"""Whatever happens to the config while an alert fires, its receiver ends up knowing the truth."""

import pytest

from tests.daemon.test_operating import hook  # noqa: F401
from tests.support import receive, wait_for

STREAM = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\n'
ALERT = '[alerts.a]\nstream = "s"\nabove = 0.1\nhalf_life = "1h"\n'


@pytest.fixture
def receiver(hook):  # noqa: F811
    hook.status = 200
    hook.setting = f'webhook = "{hook.url}"\n'
    hook.told = lambda: [(body["state"], body.get("cause")) for _, body in hook.posts]
    return hook


def firing(start, config):
    daemon = start(config)
    daemon.ask("observe", "s", 500, trials=1000, k="x")
    wait_for(lambda: daemon.ask("alerts"))
    return daemon


@pytest.mark.parametrize("left", ["", ALERT, ALERT + "by = []\n"], ids=["removed", "no webhook", "regrouped"])
def test_an_alert_that_leaves_its_receiver_is_resolved_there(start, receiver, left):
    daemon = firing(start, STREAM + ALERT + receiver.setting)
    assert daemon.reload(STREAM + left) is None
    wait_for(lambda: receiver.told() == [("firing", None), ("resolved", "removed")])
    assert len(daemon.ask("alerts")) == (left == ALERT)


def test_subscribers_hear_of_the_removal_too(start):
    daemon = firing(start, STREAM + ALERT)
    subscriber = daemon.subscriber("alert/a/")
    assert receive(subscriber)["state"] == "firing"
    daemon.reload(STREAM)
    assert receive(subscriber, lambda notice: notice["state"] == "resolved")["cause"] == "removed"


def test_a_webhook_that_is_added_is_told_what_is_firing_and_only_once(start, receiver):
    daemon = firing(start, STREAM + ALERT)
    for _ in range(2):
        daemon.reload(STREAM + ALERT + receiver.setting)
    wait_for(lambda: receiver.told() and not daemon.ask("status")["webhooks"]["waiting"])
    assert receiver.told() == [("firing", None)]


def test_an_alert_removed_across_a_restart_is_resolved_once_any_alert_has_its_address(start, receiver):
    daemon = firing(start, STREAM + ALERT + receiver.setting)
    wait_for(lambda: receiver.told() and not daemon.ask("status")["webhooks"]["waiting"])
    daemon.kill()
    daemon.write(STREAM)
    daemon.start()
    wait_for(lambda: "no longer in the config" in daemon.ask("status")["webhooks"]["errors"].get("a", ""))
    daemon.reload(STREAM + ALERT.replace("alerts.a", "alerts.other") + receiver.setting)
    wait_for(lambda: receiver.told() == [("firing", None), ("resolved", "removed")])
