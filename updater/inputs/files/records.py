"""Where the records of a CSV file begin and end.

Arrow splits records into cells, but it knows no line numbers, and it lets a stray quote swallow the rows below. So a
block with unusual quotes is first cut into records here, by the rules of RFC 4180.
"""

import re
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updater import limits
from updater.arrays.types import Ints

STRAY_QUOTE = "a quote is misplaced or never closed"


@dataclass
class Records:
    """Those of one block. Lines are counted from 0."""

    texts: list[bytes] = field(default_factory=list)  # without their last line feed
    lines: list[int] = field(default_factory=list)  # where each starts
    stray_quotes: list[int] = field(default_factory=list)  # the lines that have one, and are no record
    line_count: int = 0
    rest: bytes = b""  # a record whose quoted cell runs on into the next block


class Quoting:
    """The rules for a file with this separator, whose header has `width` cells."""

    def __init__(self, separator: str, width: int) -> None:
        self._separator = separator.encode()
        self._width = width
        mark = rb"\x%02x" % ord(separator)
        bare = rb'[^"%b\n][^%b\n]*+' % (mark, mark)  # A quote that does not open a cell is text, as in 5" disk.
        quoted = rb'"(?:[^"]++|"")*+" *+'
        cell = rb"(?:%b|%b)?+" % (quoted, bare)
        one_line = rb'(?:"(?:[^"\n]++|"")*+" *+|%b)?+' % bare
        self._plain_lines = re.compile(rb"(?:(?:%b%b)*+%b\n)*+" % (one_line, mark, one_line))
        self._record = re.compile(rb"(?:%b%b)*+%b\n" % (cell, mark, cell))
        self._open_record = re.compile(rb'(?:%b%b)*+"(?:[^"]++|"")*+' % (cell, mark))
        self._quoted_cell = re.compile(rb'"(?<![^%b]")(?:[^"]++|"")*+"' % mark)
        self._padded_cell = re.compile(rb'(?<![^%b\n]) *+(%b(?=[%b\n])|")' % (mark, quoted, mark))
        # Arrow's regular expressions are many times faster than Python's, and need no possessive quantifiers.
        self._plain_block = re.sub(rb"([*+?])\+", rb"\1", rb"^(?:%b[%b\n])*$" % (one_line, mark))

    def is_plain(self, data: bytes) -> bool:
        """Whether each line is one record."""
        if b'"' not in data:
            return True
        offsets = np.array([0, len(data)], np.int32)
        block = pa.Array.from_buffers(pa.binary(), 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
        return bool(pc.match_substring_regex(block, self._plain_block)[0].as_py())

    def unpadded(self, data: bytes) -> bytes:
        """Without the spaces in front of quoted cells, which would make their quotes text."""
        return self._padded_cell.sub(rb"\1", data) if b' "' in data else data

    def widths(self, records: list[bytes]) -> Ints:
        """How many cells each has."""
        if b'"' in b"".join(records):
            records = [self._quoted_cell.sub(b"", text) if b'"' in text else text for text in records]
        return np.fromiter(map(bytes.count, records, repeat(self._separator)), np.intp, len(records)) + 1

    def split(self, data: bytes, is_last: bool) -> Records:
        r"""The lines that a stray quote seems to enclose are records of their own.

        >>> Quoting(",", 2).split(b'"a\nb",1\n"c,2\nd,3\n', is_last=True)
        Records(texts=[b'"a\nb",1', b'd,3'], lines=[0, 3], stray_quotes=[2], line_count=4, rest=b'')
        """
        found = Records()
        start = 0
        while start < len(data):
            plain = self._plain_lines.match(data, start) if start or b'"' in data else None
            end = plain.end() if plain else len(data)
            if end > start:
                texts = data[start : end - 1].split(b"\n")
                found.texts += texts
                found.lines += range(found.line_count, found.line_count + len(texts))
            elif (record := self._record.match(data, start)) and not self._joins_rows(record[0]):
                end = record.end()
                found.texts.append(record[0][:-1])
                found.lines.append(found.line_count)
            elif not is_last and len(data) - start < limits.LINE_BYTES and self._open_record.fullmatch(data, start):
                found.rest = data[start:]
                break
            else:
                end = data.index(b"\n", start) + 1
                found.stray_quotes.append(found.line_count)
            found.line_count += data.count(b"\n", start, end)
            start = end
        return found

    def _joins_rows(self, record: bytes) -> bool:
        """Whether a record of several lines is really several rows, the first and last of which have a stray quote.

        Most programs that write tabs quote nothing, so there a quote is doubted even if the record has the right width.
        """
        first, *_, last, _ = record.split(b"\n")
        are_whole = first.count(self._separator) == last.count(self._separator) == self._width - 1
        narrowest, widest = self.widths([record.rstrip(self._separator + b"\n"), record]).tolist()
        is_doubtful = self._separator == b"\t" or not narrowest <= self._width <= widest
        return self._width > 1 and are_whole and is_doubtful
