from tests.support import engine
from updater.state.records import Decision

HOUR = 3600
NOW = 500_000 * HOUR


def config(experiment="", stream='family = "bernoulli"', control="A", goal="higher"):
    return f"""
        [streams.s]
        labels = ["test", "arm"]
        {stream}
        [experiments.e]
        stream = "s"
        arm = "arm"
        goal = "{goal}"
        {f'control = "{control}"' if control else ""}
        {experiment}
    """


def trial(*arguments, **options):
    """An engine that keeps every notice in `notices`."""
    own = engine(config(*arguments, **options), NOW)
    own.notices = []
    own.node.listeners.append(lambda record: isinstance(record, Decision) and own.notices.append(record.notice))
    return own


def send(engine, test="t", hours=None, size="trials", **arms):
    """Each arm's (events, size), now or so many hours from the start."""
    for arm, (value, amount) in arms.items():
        engine.observe(
            "s", value, test=test, arm=arm, **{size: amount}, **({} if hours is None else {"time": NOW + hours * HOUR})
        )


def result(engine):
    (only,) = engine.experiment("e")
    return only


def monitor(engine):
    return engine.node.state.monitors["experiment", "e"]


WIN = {"A": (1000, 10_000), "B": (1200, 10_000)}
