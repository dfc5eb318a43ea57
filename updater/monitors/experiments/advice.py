"""What to do about a test: one of the protocol's ACTIONS, and a sentence. The result's `reason` says why."""

from updater.monitors.experiments.sentences import Facts, days_left, listed, rough

type Advice = tuple[str, str]

# Times the data so far. A lift that would need more is mostly noise, and gives no figure to plan by.
WORTH_THE_WAIT = 50
FIX_SPLIT = "Fix the split, and then reset the test."
FIX_DATA = "Fix the test's data."


def advice(facts: Facts) -> Advice:
    result = facts.result
    control = facts.config.control
    if result["verdict"] == "invalid":
        return "fix", FIX_DATA if facts.objection else FIX_SPLIT
    if result["split"]["mismatch"]:
        return "check", "Check the split before you act on this test."
    if facts.objection:
        return "check", "Check the data before you act on this test."
    if result["verdict"] == "collecting":
        return "wait", _waiting(facts)
    if result["verdict"] == "inconclusive":
        return "stop", f"Keep {control}: no variant was shown to win." if control else "The test is over."
    if result["winner"] is None:
        close = [rival.name for rival in facts.contenders if rival.figures["status"] != "worse"]
        return "stop", f"Stop the test, and keep whichever you like of {listed([str(control), *close])}."
    if result["winner"] == control:
        return "stop", f"Stop the test, and keep {control}."
    return _shipping(facts)


def _shipping(facts: Facts) -> Advice:
    """A decision stands while its evidence merely weakens, but is then no longer shown as a plain go-ahead."""
    winner = facts.result["winner"]
    if any(rival.name == winner and rival.figures["status"] == "better" for rival in facts.rivals):
        return "ship", f"Ship {winner}."
    return "check", f"Look again before you ship {winner}: it won, but has done worse since."


def _waiting(facts: Facts) -> str:
    if not facts.seen:
        return "Send the test's first events."
    if facts.config.control is None:
        return "Set a `control` to get a verdict."
    if (days := facts.result.get("days_left")) is not None:
        return f"Wait {days_left(days)}."
    if facts.config.look == "once":
        return "Wait for the end of the test."
    if facts.config.effect or not facts.measured or any(it.figures["status"] == "better" for it in facts.contenders):
        return "Wait."
    if facts.awaited.growth_needed <= WORTH_THE_WAIT:
        return f"Wait for about {rough(facts.still_needed)} more {facts.unit}."
    return "Wait, or stop if only a large lift matters."
