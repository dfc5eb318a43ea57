"""A log, read by the same parsers as when it is followed."""

from collections.abc import Collection, Iterator

import numpy as np

from updater.config.patterns import group_names
from updater.ingest.columns import FieldPath, distinct
from updater.inputs.files.columns import Chunk, taken
from updater.inputs.files.source import Source
from updater.inputs.files.table import Table
from updater.inputs.follow import combined
from updater.inputs.follow.pattern import Pattern

SAMPLE_BYTES = 2**16


def is_combined(start: bytes) -> bool:
    """Whether most of the first lines are those of an access log. The very first may have been cut."""
    lines = combined.parse(start[: start.find(b"\n", SAMPLE_BYTES) + 1 or None], set(), 0.0)
    return 2 * len(lines.malformed) <= lines.size


class Log(Table):
    """Lines that match the pattern in the options, or else are in the combined format."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        pattern = source.options.pattern
        self._parse = Pattern(pattern).parse if pattern else combined.parse
        self.names = group_names(pattern) if pattern else list(combined.FIELDS)
        self._problem = f"the line {'does not match the pattern' if pattern else 'is not in the combined format'}"

    def chunks(self, paths: Collection[FieldPath]) -> Iterator[Chunk]:
        names = {path: self.names[at] for path, at in self.positions(paths).items()}
        first = 1
        for block in self.source.blocks():
            ends = np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord("\n"))
            lines = first + np.flatnonzero(np.diff(ends, prepend=-1) > 1)  # The parsers skip the empty ones.
            first += len(ends)
            parsed = self._parse(block.data, set(names.values()), 0.0)
            faults = [(int(lines[row]), self._problem) for row in parsed.malformed]
            good = np.delete(np.arange(parsed.size), list(parsed.malformed))
            self.refuse_if_hopeless(faults, len(good))
            columns = {path: taken(distinct(parsed.fields[name]), good) for path, name in names.items()}
            yield Chunk(dict(columns), lines[good], faults, block.share)
