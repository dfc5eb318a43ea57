"""Lines by a regular expression of the user's. RE2 runs it, so no line can take more than linear time."""

import pyarrow.compute as pc

from updater.config.patterns import capturing, group_names
from updater.ingest.columns import Column, Columns
from updater.inputs.files.columns import as_numpy
from updater.inputs.text import Text, column


class Pattern:
    """Each named group is a field. The pattern may match anywhere in the line."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._names = group_names(pattern)

    def parse(self, data: bytes, wanted: set[str], now: float) -> Columns:
        text = Text(data)
        names = wanted.intersection(self._names)
        found = pc.extract_regex(text.cut(text.starts, text.ends), capturing(self._pattern, names))
        is_bad = as_numpy(found.is_null().cast("uint8")).astype(bool)
        fields: dict[str, Column] = {name: column(pc.struct_field(found, [name])) for name in names}
        return Columns(len(found), fields, now, malformed=text.malformed(is_bad, "does not match the pattern"))
