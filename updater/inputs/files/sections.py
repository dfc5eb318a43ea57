"""Tells the rows of one table from the rest of a CSV file, which may hold several, as Google Analytics exports do.

Another table starts after a blank line, with a header that may have comments above it. Blank lines also occur within a
table, and so do bad rows, so a line of text is taken for a header only if there is a further sign that it is one.
"""

import re
from itertools import compress, count

from updater.ingest.numerals import is_word
from updater.inputs.files.header import Header
from updater.inputs.files.records import Records
from updater.inputs.files.table import loosely

_NO_VALUE = {"", "-", "?", "na", "n/a", "#n/a", "null", "none", "unknown", "error"}
_SAMPLE_ROWS = 100


class Sections:
    """Takes the blocks of a file in order."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._names = list(filter(None, map(loosely, header.names)))
        separator = re.escape(header.separator)
        names = separator.join(f'[ "]*{re.escape(name.strip().replace('"', '""'))}[ "]*' for name in header.names)
        blank = f'(?:[ \t{separator}]|\u00a0|" *")*+'
        self._no_row = re.compile(f"(?P<blank>{blank})|(?:\ufeff)?{names}".encode())
        self._comment = re.compile(rf'"?#(?:[ #-].*|{separator}*)'.encode())
        self._number = re.compile(rf"(?:^|{separator})[\d.]+(?:$|{separator})".encode())
        self._sample: list[list[str]] = []  # the table's first rows
        self._is_inside = True
        self._follows_blank = False
        self._follows_comment = False
        self.other_table: int | None = None  # the line of the first header that is not ours

    def continues(self, data: bytes) -> bool:
        """Whether a block with no blank line simply goes on with the table, so that `rows` need not see it."""
        if not self._is_inside or self._follows_blank:
            return False
        if not self._sample:
            self._sample = list(map(self._header.cells, data.split(b"\n", _SAMPLE_ROWS)[:-1]))
        return True

    def rows(self, records: Records, first: int, is_last: bool) -> list[int]:
        """Which records are rows of the table: not blank, not a repeat of its header, and not of another table."""
        rows: list[int] = []
        comments: list[int] = []  # which belong to the next header, or else are bad rows
        texts = records.texts
        start = 0
        for end in [*compress(count(), map(self._no_row.fullmatch, texts)), len(texts)]:
            while start < end and self._is_inside and self._follows_blank:
                if self._comment.fullmatch(texts[start]):
                    comments.append(start)
                    self._follows_comment = True
                    start += 1
                    continue
                if self._is_header(texts[start : start + 2]):
                    self._is_inside = False
                    self.other_table = self.other_table or first + records.lines[start]
                else:
                    rows += comments
                comments.clear()
                self._follows_blank = self._follows_comment = False
            if self._is_inside:
                rows += range(start, end)
                if room := _SAMPLE_ROWS - len(self._sample):
                    self._sample += map(self._header.cells, texts[start : min(end, start + room)])
            if end < len(texts) and (no_row := self._no_row.fullmatch(texts[end])):
                self._follows_blank = no_row["blank"] is not None
                if not self._follows_blank:  # It is our header again.
                    comments.clear()
                    self._is_inside = True
                    self._follows_comment = False
            start = end + 1
        return rows + comments if is_last else rows

    def _is_header(self, texts: list[bytes]) -> bool:
        """`texts` are a record that follows a blank line, and the next."""
        if self._number.search(texts[0]):  # This is quick, which matters where every other line is blank.
            return False
        cells, *below = map(self._header.cells, texts)
        names = list(map(loosely, cells))
        while len(names) > 1 and not names[-1]:  # A spreadsheet pads every table to the width of the widest.
            names.pop()
        if names == self._names or not all(is_word(name) and name not in _NO_VALUE for name in names):
            return False
        shares_a_name = not set(names).isdisjoint(self._names)
        if not self._sample or all(map(is_word, filter(None, self._sample[0]))):  # Our rows may be all text too.
            return shares_a_name and (self._follows_comment or len(names) != len(self._names))
        if shares_a_name or self._follows_comment:
            return True
        known = {row[0] for row in self._sample}
        is_new = known.isdisjoint(row[0] for row in [cells, *below])
        return is_new and len(names) > 1 and any(len(row) >= len(names) for row in below)
