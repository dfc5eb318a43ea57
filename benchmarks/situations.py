"""Print the tables of docs/alert-comparison.md: alerts beside Prometheus's rules. It needs promtool.

python -m benchmarks.situations
"""

import statistics

import numpy as np

from tests.situations import kinds, telemetry
from tests.situations.pages import delays, our_pages, prometheus_pages

LEAKS = [(1000, 4), (100, 1), (100, 4), (10, 1), (10, 4)]  # requests a second, and the hours in which errors reach 10%
SEEDS = range(1, 10)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def in_words(rule: telemetry.Rule) -> str:
    limit = f"Errors above {rule.above:.0%}" if rule.above else f"Under {rule.below:g} a second"
    return f"{limit}; {rule.window_s // 60}m, {rule.hold_s // 60}m"


def outages() -> None:
    heading("Outage", "Rule; window, `for`", "Seconds to page", "Prometheus", "Pages", "Prometheus")
    for make in telemetry.OUTAGES:
        situation = make()
        both = (our_pages(situation), prometheus_pages(situation))
        seconds = [", ".join(f"{delay:.0f}" for delay in delays(situation, pages)) for pages in both]
        row(situation.title, in_words(situation.rule), *seconds, *map(len, both))


def quiet_times() -> None:
    heading("No outage", "Rule; window, `for`", "Pages", "Prometheus")
    for make in telemetry.QUIET:
        situation = make()
        row(situation.title, in_words(situation.rule), len(our_pages(situation)), len(prometheus_pages(situation)))


def other_kinds() -> None:
    heading("Alert", "Outage", "Minutes to page", "Prometheus", "Pages", "Prometheus")
    for make in kinds.OUTAGES:
        situation = make()
        both = (our_pages(situation), prometheus_pages(situation))
        minutes = [", ".join(f"{delay / 60:.1f}" for delay in delays(situation, pages)) for pages in both]
        row(f"`{situation.rule.settings}`", situation.title, *minutes, *map(len, both))
    heading("Alert", "No outage", "Pages", "Prometheus")
    for make in kinds.QUIET:
        situation = make()
        counts = (len(our_pages(situation)), len(prometheus_pages(situation)))
        row(f"`{situation.rule.settings}`", situation.title, *counts)


def burns() -> None:
    heading("Requests a minute", "That fail", "Paged, of 20", "Budget spent by then: median", "Most")
    for (per_minute, chance), spent in kinds.budgets_spent().items():
        paged = spent[np.isfinite(spent)]
        row(f"{per_minute:g}", f"{100 * chance:g}%", len(paged), f"{np.median(spent):.0%}", f"{paged.max():.0%}")


def leaks() -> None:
    heading("Requests a second", "Errors reach 10% in", "Seconds after Prometheus: median", "Most")
    for rate, hours in LEAKS:
        situations = [telemetry.slow_leak(rate, hours, seed) for seed in SEEDS]
        lags = [our_pages(situation)[0] - prometheus_pages(situation)[0] for situation in situations]
        row(f"{rate:,}", f"{hours} h", f"{statistics.median(lags):.0f}", f"{max(lags):.0f}")


if __name__ == "__main__":
    outages()
    quiet_times()
    leaks()
    other_kinds()
    burns()
