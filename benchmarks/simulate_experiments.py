"""How often experiments name a false winner, and how soon a true one: `python -m benchmarks.simulate_experiments`.

Every run is one value of `each` in a real Engine, which looks at all of them after every step of a simulated clock.
Give a word to run only the settings whose names hold it.
"""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from updater import Engine
from updater.inference.experiments.comparison import Comparison
from updater.inference.families import make_family
from updater.inference.priors import parse_prior

START = 1_800_000_000.0
ARMS = np.array(list("ABCDE"))
ANY = 'split = "any"'


class World:
    """An engine, its clock, and the totals that have been sent to each arm of each run."""

    def __init__(self, setting: Setting, runs: int, looks: int, seed: int) -> None:
        self.runs, self.looks, self.look, self.now = runs, looks, 0, START
        self.rng = np.random.default_rng(seed)
        self.totals = np.zeros((runs, setting.arms, 2))
        self.run, self.arm = np.arange(runs).repeat(setting.arms), np.tile(ARMS[: setting.arms], runs)
        self.waiting: dict[int, list[np.ndarray]] = {}  # users who will convert, by the look at which they do
        self.users = 0
        config = f"""
            [streams.s]
            labels = ["run", "arm"]
            {setting.stream}
            [experiments.e]
            stream = "s"
            each = ["run"]
            arm = "arm"
            control = "A"
            goal = "higher"
            {setting.experiment}
        """
        self.engine = Engine.from_toml(config, lambda: self.now)

    @property
    def progress(self) -> float:
        return self.look / self.looks

    @property
    def cycle(self) -> float:
        """A factor that swings by 30% and back every 24 looks."""
        return 1 + 0.3 * np.sin(2 * np.pi * self.look / 24)

    def thompson(self) -> np.ndarray:
        """The `weight` of each arm, without the cost of whole results."""
        posterior = parse_prior(make_family("bernoulli"), None).posterior(self.totals.reshape(-1, 2))
        return Comparison(posterior, self.totals.shape[1]).standing(higher_is_better=True).weight

    def trials(self, visitors, shares, rates) -> None:
        trials = self.rng.multinomial(visitors, shares, self.runs)
        self.send(self.rng.binomial(trials, rates), trials)

    def send(self, successes, trials) -> None:
        """Both are shaped (runs, arms)."""
        self.totals += np.stack([successes, trials], axis=2)
        sent = trials.ravel() > 0
        columns = {"trials": trials.ravel()[sent], "run": self.run[sent], "arm": self.arm[sent]}
        self.engine.observe_many("s", successes.ravel()[sent], **columns)

    def returning(self, users: int, views, rate: float, concentration: float) -> None:
        """Users with several `views` each in one period. Their own rates vary, the less the higher `concentration`."""
        shape = (self.runs, 2, users)
        own_rates = self.rng.beta(rate * concentration, (1 - rate) * concentration, shape)
        views = np.broadcast_to(views, shape)
        self.send(self.rng.binomial(views, own_rates).sum(axis=2), views.sum(axis=2))

    def counts(self, records: int, exposures, rate: float, variance: float, timed: bool = False) -> None:
        """Negative binomial counts, whose variance is so many times their mean."""
        exposure = np.tile(exposures, self.runs * records)
        mean = exposure * rate
        counts = (
            self.rng.negative_binomial(mean / (variance - 1), 1 / variance) if variance > 1 else self.rng.poisson(mean)
        )
        columns = {"run": np.tile(self.run, records), "arm": np.tile(self.arm, records)}
        self.engine.observe_many("s", counts, **columns, **({} if timed else {"exposure": exposure}))

    def visitors(self, count: int, variant_share, rate: float) -> None:
        """New users, a third of whom are logged twice. Conversions bear no labels, come about 40 looks later, and a
        third of those are repeated too."""
        user = self.users + np.arange(self.runs * count)
        self.users += len(user)
        run = np.arange(self.runs).repeat(count)
        arm = (self.rng.random(len(user)) < np.broadcast_to(variant_share, self.runs)[run]).astype(int)
        logged = np.concatenate([np.arange(len(user)), np.flatnonzero(self.rng.random(len(user)) < 1 / 3)])
        self.engine.observe_many(
            "s", np.zeros(len(logged), bool), user=user[logged], run=run[logged], arm=ARMS[arm[logged]]
        )
        np.add.at(self.totals, (run, arm, 1), 1)
        buyers = np.stack([user, run, arm])[:, self.rng.random(len(user)) < rate]
        due = self.look + self.rng.geometric(1 / 40, buyers.shape[1]) - 1
        for look in np.unique(due).tolist():
            self.waiting.setdefault(look, []).append(buyers[:, due == look])
        if self.look in self.waiting:
            user, run, arm = np.hstack(self.waiting.pop(self.look))
            np.add.at(self.totals, (run, arm, 0), 1)
            user = np.concatenate([user, user[::3]])
            self.engine.observe_many("s", np.ones(len(user), bool), user=user)

    def excluded(self, lift: float) -> np.ndarray:
        """The runs whose `safe_lift` now leaves out this lift, without the cost of whole results."""
        contest = self.engine.node.state.monitors["experiment", "e"].look(np.arange(self.runs)).contest
        return contest.evidence.side(1 + lift, contest.log_threshold) != 0


@dataclass
class Setting:
    """A world to simulate. `step` sends one look's events."""

    name: str
    step: Callable[[World], None]
    experiment: str = ""
    stream: str = 'family = "bernoulli"'
    arms: int = 2
    lift: float = 0.0
    most_trials: float | None = None  # the mean trials an arm to decide must not pass this
    every_s: float = 3600
    runs: int = 1000
    looks: int = 1000
    right: tuple[str, ...] = ()  # the winners that are not false
    least_found: float = 0.0  # one of those must stand at the end in this share of the runs


@dataclass
class Outcome:
    """Shares of the runs, but for `trials`."""

    wrong: float  # a false winner was ever named, or the true lift ever left `safe_lift`
    standing: float  # a false winner stands at the end
    found: float  # a right winner stands at the end
    invalid: float
    trials: float  # an arm, at the first verdict or else at the end, on average


def split(*percents: float) -> str:
    return "split = { " + ", ".join(f"{arm} = {share}" for arm, share in zip(ARMS, percents, strict=False)) + " }"


def steady(name: str, visitors: int, rate: float, small: int = 50, lift: float = 0, **more) -> Setting:
    def step(world: World) -> None:
        world.trials(visitors, [1 - small / 100, small / 100], [rate, rate * (1 + lift)])

    return Setting(name, step, split(100 - small, small), lift=lift, **more)


def overdispersed(
    name: str, records: int, mean: float, variance: float, small: int = 50, cycle: bool = False
) -> Setting:
    def step(world: World) -> None:
        world.counts(records, [(100 - small) / small, 1.0], mean * (world.cycle if cycle else 1), variance)

    return Setting(name, step, stream='family = "poisson"', looks=300)


def ramp(world: World) -> None:
    share, rate = (0.1, 0.1) if world.progress < 0.5 else (0.5, 0.11)
    world.trials(2000, [1 - share, share], rate)


def misspelt(world: World) -> None:
    world.trials(2000, [0.5, 0.5], 0.1)
    world.engine.observe_many("s", np.ones(world.runs, bool), run=np.arange(world.runs), arm="b")


def sparse(lift: float) -> Callable[[World], None]:
    return lambda world: world.trials(world.rng.poisson(5, world.runs), [0.5, 0.5], [0.3, 0.3 * (1 + lift)])


def drifting(world: World) -> float:
    return 0.1 + 0.05 * world.progress


USERS = 'family = "bernoulli"\nunit = "user"'
SETTINGS = [
    *(steady(f"A/A at {rate:.1%}", 2000, rate) for rate in (0.02, 0.1, 0.5, 0.999)),
    *(
        steady(f"A/A at {rate:.1%}, split {100 - small}/{small}", 4000, rate, small)
        for small, rate in [(5, 0.001), (5, 0.99), (1, 0.02), (1, 0.999)]
    ),
    Setting("A/A, ramp from 10% to 50% as the base goes from 10% to 11%", ramp, ANY),
    steady("10% base, +5% lift", 800, 0.1, lift=0.05, most_trials=73_000 * 1.1),
    steady("2% base, +5% lift", 4000, 0.02, lift=0.05, most_trials=400_000 * 1.1),
    steady("99% base, −2% lift, split 95/5", 100, 0.99, 5, lift=-0.02, most_trials=3900 * 1.1),
    Setting("A/A, four variants", lambda world: world.trials(5000, [0.2] * 5, 0.1), arms=5, looks=500),
    Setting(
        "A/A, Thompson weights twice a period, base from 10% to 15%",
        lambda world: world.trials(5000, world.thompson(), drifting(world)),
        ANY,
        every_s=30,
    ),
    Setting("A/A, five users an hour", sparse(0)),
    Setting("30% base, +30% lift, five users an hour", sparse(0.3), lift=0.3),
    steady("30% base, +30% lift, 100 users an hour", 100, 0.3, lift=0.3, looks=100),
    Setting(
        "A/A, five users an hour, Thompson weights, daily cycle",
        lambda world: world.trials(world.rng.poisson(5, world.runs), world.thompson(), 0.3 * world.cycle),
        ANY,
        runs=500,
    ),
    Setting(
        "A/A, repeated and late-converting users, ramp",
        lambda world: world.visitors(25, 0.1 if world.progress < 0.5 else 0.5, 0.3),
        ANY,
        USERS,
        runs=500,
        looks=300,
    ),
    Setting(
        "A/A, repeated and late-converting users, Thompson weights",
        lambda world: world.visitors(25, world.thompson()[:, 1], 0.3),
        ANY,
        USERS,
        runs=500,
        looks=300,
    ),
    *(overdispersed(f"A/A counts, variance {times}×, many small records", 10, 0.5, times) for times in (2, 5, 10)),
    *(
        overdispersed(f"A/A counts, variance {times}×, one large record a period", 1, 500, times)
        for times in (2, 5, 10)
    ),
    overdispersed("A/A counts, variance 1,000×, one record a period, daily cycle", 1, 500, 1000, cycle=True),
    overdispersed("A/A counts, variance 1,000×, one record a period, split 95/5", 1, 10, 1000, 5),
    Setting(
        "A/A counts with `per`, variance 10×, split 90/10, daily cycle",
        lambda world: world.counts(1, [9.0, 1.0], 20 * world.cycle, 10, timed=True),
        split(90, 10),
        'family = "poisson"\nper = "1h"',
        looks=300,
    ),
    Setting("A/A, and a stray arm that always converts", misspelt),
]


def twice(world: World) -> None:
    trials = world.rng.multinomial(2000, [0.5, 0.5], world.runs)
    world.send(2 * world.rng.binomial(trials, 0.1), 2 * trials)


def bot(hours: int) -> Callable[[World], None]:
    """It succeeds 600 times in all, in one arm, from a look that differs from run to run."""

    def step(world: World) -> None:
        trials = world.rng.multinomial(2000, [0.5, 0.5], world.runs)
        began = np.arange(world.runs) % (world.looks * 3 // 4)
        extra = np.outer((began <= world.look) & (world.look < began + hours), [0, 600 // hours])
        world.send(world.rng.binomial(trials, 0.1) + extra, trials + extra)

    return step


def bursts(chance: float, times: float) -> Callable[[World], None]:
    """Each arm's rate is so many times its usual 1% in a period, with this chance."""

    def step(world: World) -> None:
        world.trials(10_000, [0.5, 0.5], np.where(world.rng.random((world.runs, 2)) < chance, 0.01 * times, 0.01))

    return step


def novelty(world: World) -> None:
    lift = -0.03 + 0.23 * np.exp(-20 * world.progress)
    world.trials(40_000, [0.5, 0.5], [0.1, 0.1 * (1 + lift)])


def late_arm(world: World) -> None:
    """C joins when the base rate and B's lift have risen. Its lift is then above B's overall, but below B's own."""
    if world.progress < 0.8:
        world.trials(2000, [0.5, 0.5, 0], [0.1, 0.102, 0])
    else:
        world.trials(2000, [1 / 3] * 3, [0.2, 0.26, 0.23])


def lost_conversions(world: World) -> None:
    is_out = 0.4 <= world.progress < 0.45
    world.trials(2000, [0.5, 0.5], [0.1, 0 if is_out else 0.1])


def lost_events(world: World) -> None:
    is_out = 0.4 <= world.progress < 0.6
    world.trials(2000, [1, 0] if is_out else [0.5, 0.5], 0.2 if is_out else 0.1)


def late_break(world: World) -> None:
    """The canary, B, fails five times as often in the last three minutes."""
    is_broken = world.looks - world.look <= 3
    world.trials(100_000, [0.95, 0.05], [0.99, 0.95 if is_broken else 0.99])


def situation(name: str, step: Callable[[World], None], experiment: str = "", **more) -> Setting:
    return Setting(name, step, experiment, looks=120, **more)


# These break the assumptions, so a false winner may be named. It must not be left standing. The split check would
# catch some of them, and is switched off to show what the verdict does by itself.
HOURLY = f'{ANY}\nstratum = "1h"'
SITUATIONS = [
    situation("A/A, every row twice", twice, HOURLY),
    situation("A/A, four sessions a user", lambda world: world.returning(100, 4, 0.1, 0.5), HOURLY),
    situation(
        "A/A, 21 views a user on average",
        lambda world: world.returning(50, world.rng.geometric(1 / 21, (world.runs, 2, 50)), 0.1, 5),
        HOURLY,
    ),
    situation("A/A, a bot in one arm for an hour", bot(1), HOURLY),
    situation("A/A, a bot in one arm for six hours", bot(6), HOURLY),
    situation("A/A, bursts of twice the rate in one hour of ten", bursts(0.1, 2)),
    situation("A/A, bursts of twenty times the rate in one hour of fifty", bursts(0.02, 20)),
    situation("A/A, one arm's conversions are lost for six hours", lost_conversions),
    situation("A/A, one arm's events are lost for a day of twice the base rate", lost_events, HOURLY),
    situation("A novelty effect that fades from +20% to −3%", novelty, right=("A",), least_found=0.9),
    situation(
        "A late arm that beats the control, but not the other variant",
        late_arm,
        HOURLY,
        arms=3,
        right=("B",),
        least_found=0.9,
    ),
    situation(
        "A canary that breaks after two good hours",
        late_break,
        f"{ANY}\nmargin = 0.0025",
        every_s=60,
        right=("A",),
        least_found=0.9,
    ),
]


def simulate(setting: Setting, runs: int | None = None, looks: int | None = None, seed: int = 1) -> Outcome:
    world = World(setting, runs or setting.runs, looks or setting.looks, seed)
    missed = np.zeros(world.runs, bool)
    if setting.lift:  # so that every run has its arms, and a row, before the first look
        world.engine.observe_many("s", np.zeros(len(world.run), int), trials=0, run=world.run, arm=world.arm)
    while world.look < world.looks:
        setting.step(world)
        world.engine.flush()
        if setting.lift:
            missed |= world.excluded(setting.lift)
        world.look += 1
        world.now += setting.every_s
    results = world.engine.experiment("e")
    assert len(results) == world.runs and all(result["arms"] for result in results)

    def is_false(decision: dict | None) -> bool:
        return decision is not None and decision["winner"] not in (None, *setting.right)

    named = [any(map(is_false, [*result["withdrawn"], result["decided"]])) for result in results]
    first_verdicts = [next(iter(result["withdrawn"]), result["decided"]) or result for result in results]
    return Outcome(
        wrong=np.mean(missed if setting.lift else named),
        standing=np.mean([is_false(result["decided"]) for result in results]),
        found=np.mean([result["winner"] in setting.right for result in results]),
        invalid=np.mean([result["verdict"] == "invalid" for result in results]),
        trials=np.mean([arm["n"] for verdict in first_verdicts for arm in verdict["arms"].values()]),
    )


def outcomes(settings: list[Setting], word: str) -> Iterator[tuple[Setting, Outcome]]:
    for seed, setting in enumerate(settings):
        if word in setting.name:
            yield setting, simulate(setting, seed=seed)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main(word: str = "") -> int:
    failures = 0
    started = time.process_time()
    print_row(
        "Setting", "Runs × looks", "False winner, or true lift outside `safe_lift`", "Mean trials an arm to decide"
    )
    print("|---|---|---|---|")
    for setting, outcome in outcomes(SETTINGS, word):
        trials = f"{float(f'{outcome.trials:.3g}'):,.0f}" if setting.lift else ""
        print_row(setting.name, f"{setting.runs:,} × {setting.looks:,}", f"{outcome.wrong:.1%}", trials)
        failures += outcome.wrong > 0.05 or outcome.invalid > 0.01 or outcome.trials > (setting.most_trials or np.inf)
    print()
    print_row("Situation", "False winner named", "Withdrawn", "Left standing", "Right winner at the end")
    print("|---|---|---|---|---|")
    for setting, outcome in outcomes(SITUATIONS, word):
        shares = [f"{share:.1%}" for share in (outcome.wrong, outcome.wrong - outcome.standing, outcome.standing)]
        print_row(setting.name, *shares, f"{outcome.found:.1%}" if setting.right else "")
        failures += outcome.standing > 0.05 or outcome.found < setting.least_found
    print(f"\n{failures} settings failed; {time.process_time() - started:.0f} s of CPU")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
