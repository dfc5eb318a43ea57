"""Which streams a file is meant for, where its columns cannot tell.

The streams of an experiment with metrics tend to read the same columns: a time, a user and a `value`. If every file fed
all of them, errors would count as orders, and nothing would show it.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath

from updater.ingest.plan import Plan
from updater.inputs.files.source import Source


def not_meant(source: Source, plans: Sequence[Plan]) -> set[str]:
    """The streams to leave out, among these whose columns the file has, with a `value`. Raises FileError if unsure."""
    joined = {plan.config.name: plan.config for plan in plans if plan.units}
    rivals = {name for name, config in joined.items() if "value" not in config.fields and not config.where}
    if named := _named_in(PurePath(source.name).name, list(joined)):
        return rivals - named
    if len(needy := sorted(name for name in rivals if not joined[name].per)) > 1:
        raise source.error(
            f"its 'value' could be that of stream {' or '.join(map(repr, needy))}; put the stream's name in the file's "
            'name, or name the column that each stream reads with fields = { value = "NAME" }'
        )
    return set()


def _named_in(file: str, streams: list[str]) -> set[str]:
    """
    >>> _named_in("failed_orders-2026.csv", ["orders", "failed_orders", "order"])
    {'failed_orders'}
    """
    found = [name for name in streams if re.search(rf"(?<![a-z]){re.escape(name)}(?![a-z])", file, re.IGNORECASE)]
    return {name for name in found if not any(name in other for other in found if other != name)}
