"""False winners in tests with metrics, and the traffic of a planned test: `python -m benchmarks.simulate_users`.

Each A/A run has an Engine of its own, which looks after every day of a simulated clock. Give a word
to run only the settings whose names hold it.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.simulate_experiments import ARMS, START, Setting, World, print_row
from updater import Engine

DAY_S = 86_400
DAYS = 20
CONFIG = """
[streams.seen]
family = "bernoulli"
labels = ["arm"]
[streams.orders]
family = "normal"
[experiments.e]
stream = "seen"
unit = "user"
arm = "arm"
control = "A"
min_runtime = "0s"
stratum = "1d"
{experiment}
[experiments.e.metrics.revenue]
stream = "orders"
goal = "higher"
{metric}
"""
UNEVEN = {"shares": lambda day: [0.95, 0.05], "experiment": "split = { A = 95, B = 5 }", "daily_users": 4000}


def lognormal(rng, size):
    return rng.lognormal(3, 1.5, size)


def pareto(rng, size):
    return 1 + rng.pareto(1.5, size)


@dataclass
class Shop:
    """Arms that do not differ. `effect` is such that the planned size comes within the run."""

    name: str
    effect: float
    shares: Callable[[int], list[float]] = lambda day: [0.5, 0.5]
    amounts: Callable = lognormal
    orders: Callable[[int], float] = lambda day: 0.05  # for each user who is first seen on that day
    delay_days: float = 0.0
    returns: bool = False
    experiment: str = ""
    metric: str = ""
    daily_users: int = 1000
    runs: int = 150


SHOPS = [
    Shop("Lognormal orders", 0.8, runs=300),
    Shop("Lognormal orders, split 95/5", 0.9, runs=300, **UNEVEN),
    Shop("Pareto orders, split 95/5", 0.9, amounts=pareto, **UNEVEN),
    Shop("Mean order, split 95/5", 0.9, metric='measure = "mean"', **UNEVEN),
    Shop("Orders five days late", 0.9, delay_days=5),
    Shop("Returning users, with `before`", 0.3, orders=lambda day: 0.5, returns=True, metric='before = "7d"'),
    Shop(
        "A ramp from 5% to 50% as orders triple",
        0.6,
        lambda day: [0.95, 0.05] if day < DAYS / 2 else [0.5, 0.5],
        orders=lambda day: 0.05 if day < DAYS / 2 else 0.15,
        delay_days=2,
        experiment='split = "any"',
    ),
    Shop("Five arms", 0.9, lambda day: [0.2] * 5, daily_users=3000),
]


def names_a_winner(shop: Shop, planned: bool, rng: np.random.Generator) -> bool:
    """Whether a winner is named at any look, even if it is withdrawn later."""
    now = START - START % DAY_S
    plan = f"\neffect = {shop.effect}" if planned else ""
    engine = Engine.from_toml(CONFIG.format(experiment=shop.experiment + plan, metric=shop.metric), lambda: now)
    first_day = np.arange(DAYS).repeat(shop.daily_users)
    arm = np.concatenate([rng.choice(len(it), shop.daily_users, p=it) for it in map(shop.shares, range(DAYS))])
    appetite = np.array([shop.orders(day) for day in range(DAYS)])[first_day]
    if shop.returns:
        appetite *= rng.gamma(0.3, 1 / 0.3, len(appetite))
    buyer = np.arange(len(arm)).repeat(rng.poisson(appetite))
    delay = rng.integers(-7, 10, len(buyer)) if shop.returns else rng.poisson(shop.delay_days, len(buyer))
    order_day = first_day[buyer] + delay
    amount = shop.amounts(rng, len(buyer))

    for day in range(DAYS):
        now += DAY_S
        is_seen = first_day == day
        if shop.returns:
            is_seen |= (first_day < day) & (rng.random(len(arm)) < 0.1)
        ordered = order_day == day
        engine.observe_many("orders", amount[ordered], user=buyer[ordered])
        engine.observe_many("seen", np.ones(is_seen.sum(), bool), user=is_seen.nonzero()[0], arm=ARMS[arm[is_seen]])
        engine.flush()
    [result] = engine.experiment("e")
    assert result["arms"]["A"]["total"] > 0
    return result["decided"] is not None or bool(result["withdrawn"])


def false_winners(shop: Shop, planned: bool, runs: int | None = None) -> float:
    rng = np.random.default_rng([SHOPS.index(shop), planned])
    return np.mean([names_a_winner(shop, planned, rng) for _ in range(runs or shop.runs)])


# For A and B, the share of the users who have an error; and whether a pass would be false.
ERRORS = {
    "None in either arm": (0, 0, False),
    "1 in 10,000 in both": (1e-4, 1e-4, False),
    "5 in 10,000 in both": (5e-4, 5e-4, False),
    "None, against 1 in 10,000": (0, 1e-4, False),
    "None, against 5 in 10,000": (0, 5e-4, False),
    "None, against 1 in 1,000": (0, 1e-3, True),
    "5 in 10,000, against 1 in 1,000": (5e-4, 1e-3, True),
    "At both limits: 1 in 1,100, against 1 in 1,000": (1e-3 / 1.1, 1e-3, True),
}
GUARDRAIL = '[experiments.e.metrics.errors]\nstream = "errors"\ngoal = "lower"\nguardrail = 0.1\n'
GUARDRAIL += '[streams.errors]\nfamily = "bernoulli"'


def guarded_winner(shares: tuple[float, float], planned: bool, rng: np.random.Generator) -> str | None:
    """The first winner of a test in which B raises revenue by a fifth, with 2,500 users an arm each day."""
    now = START - START % DAY_S
    experiment = 'primary = "revenue"' + ("\neffect = 0.05" if planned else "")
    engine = Engine.from_toml(CONFIG.format(experiment=experiment, metric=GUARDRAIL), lambda: now)
    for day in range(DAYS):
        now += DAY_S
        user = 5000 * day + np.arange(5000)
        arm = user % 2
        engine.observe_many("seen", np.ones(len(user), bool), user=user, arm=ARMS[arm])
        buyer = user[rng.random(len(user)) < np.array([0.1, 0.12])[arm]]
        engine.observe_many("orders", rng.lognormal(3.6, 0.6, len(buyer)), user=buyer)
        unlucky = user[rng.random(len(user)) < np.array(shares)[arm]]
        engine.observe_many("errors", np.ones(len(unlucky), bool), user=unlucky)
        [result] = engine.experiment("e")
        if result["winner"]:
            break
    return result["winner"]


def compare_guardrails(runs: int = 200) -> int:
    """Prints how often each arm wins, and returns the number of settings with too many false passes."""
    failures = 0
    print()
    print_row("Users with an error, A against B", "B wins", "A wins", "With a plan, B wins", "A wins")
    print("|---|---|---|---|---|")
    for number, (name, (*shares, is_harm)) in enumerate(ERRORS.items()):
        cells = []
        for planned in False, True:
            rng = np.random.default_rng([number, planned])
            winners = [guarded_winner(shares, planned, rng) for _ in range(runs)]
            cells += [f"{winners.count(arm) / runs:.1%}" for arm in "BA"]
            failures += is_harm and winners.count("B") > 0.05 * runs
        print_row(name, *cells)
    return failures


def traffic(lift: float, experiment: str, runs: int, looks: int, step: int = 500) -> tuple[np.ndarray, np.ndarray]:
    """On a rate of 10%, with a look after each `step` an arm: the users an arm at the end, and if a winner came."""
    world = World(Setting("", lambda world: None, experiment), runs, looks, seed=1)
    for _ in range(looks):
        world.trials(2 * step, [0.5, 0.5], [0.1, 0.1 * (1 + lift)])
        world.engine.flush()
        world.now += 3600
    ends = [next(iter(it["withdrawn"]), it["decided"]) or it for it in world.engine.experiment("e")]
    users = [np.mean([arm["n"] for arm in end["arms"].values()]) for end in ends]
    return np.array(users), np.array([end["winner"] is not None for end in ends])


def growthbook_traffic(lift: float, runs: int, looks: int, step: int = 500) -> tuple[np.ndarray, np.ndarray]:
    """The same for GrowthBook's sequential test, as `SequentialTwoSidedTTest` of gbstats 0.8.0 has it by default."""
    rng = np.random.default_rng(1)
    users = step * np.arange(1, looks + 1)
    a, b = (rng.binomial(step, rate, (runs, looks)).cumsum(axis=1) / users for rate in (0.1, 0.1 * (1 + lift)))
    variance = (b * (1 - b) / a**2 + a * (1 - a) * b**2 / a**4) / users
    surprise = -2 * np.log(0.05)
    precision = 2 * users * (surprise + np.log(surprise + 1)) / 5000
    critical_square = 2 * (1 + 1 / precision) * np.log(np.sqrt(precision + 1) / 0.05)
    decided = (b / a - 1) ** 2 > critical_square * variance
    named = decided.any(axis=1)
    return np.where(named, users[decided.argmax(axis=1)], users[-1]), named


def compare_traffic() -> bool:
    """Prints the comparison, and says whether the planned test meets its targets."""
    methods = {
        "Planned": lambda lift: traffic(lift, "effect = 0.05", runs=4000, looks=140),
        "Open-ended": lambda lift: traffic(lift, "", runs=1000, looks=700),
        "GrowthBook's sequential default": lambda lift: growthbook_traffic(lift, runs=4000, looks=700),
    }
    print()
    print_row("Test", "False winners", "Finds +5%", "Mean users an arm", "80% have ended by")
    print("|---|---|---|---|---|")
    found = {}
    for name, method in methods.items():
        false = method(0)[1].mean()
        users, named = method(0.05)
        most = np.quantile(users, 0.8)
        print_row(name, f"{false:.1%}", f"{named.mean():.1%}", f"{users.mean():,.0f}", f"{most:,.0f}")
        found[name] = false <= 0.05 and users.mean() <= 50_000 and np.mean(named & (users <= 66_000)) >= 0.8
    return found["Planned"]


def main(word: str = "") -> int:
    failures = 0
    started = time.process_time()
    print_row("A/A setting", "Runs", "Open-ended", "Planned")
    print("|---|---|---|---|")
    for shop in (shop for shop in SHOPS if word in shop.name):
        shares = [false_winners(shop, planned) for planned in (False, True)]
        print_row(shop.name, str(shop.runs), *(f"{share:.1%}" for share in shares))
        failures += max(shares) > 0.05
    if word in "guardrails":
        failures += compare_guardrails()
    if word in "traffic":
        failures += not compare_traffic()
    print(f"\n{failures} settings failed; {time.process_time() - started:.0f} s of CPU")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
