"""The reasons for which events can be rejected, so that their counters can be shown before the first one is."""

import numpy as np

from updater.ingest.plan import Plan

WITHOUT_A_STREAM = ("unknown_stream", "malformed", "too_large", "max_memory", "dropped_datagrams")
OF_ANY_STREAM = (
    *("malformed", "missing_value", "bad_value", "not_a_number", "too_large"),
    *("bad_time", "future_time", "max_memory"),
)


def possible_reasons(plan: Plan) -> set[str]:
    config, family = plan.config, plan.family
    no_events = {name: np.zeros(0) for name in ("value", *family.optional)}
    reasons = {*OF_ANY_STREAM, *(reason for reason, _, _ in family.checks(no_events))}
    if config.labels:
        reasons |= {"missing_label", "bad_label", "max_keys"}
    if config.unit:
        reasons |= {"missing_unit", "bad_unit", "too_many_users"}
    if config.categories:
        reasons.add("unknown_category")
    if config.cumulative:
        reasons |= {"mixed_counters", "max_keys"}
    if any(source.patterns for source in config.fields.values()):
        reasons.add("no_pattern")
    return reasons
