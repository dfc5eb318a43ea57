"""A block of lines as arrays, from which a parser cuts its fields with no Python for each line."""

from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updater.arrays.types import Array, Flags, Ints
from updater.ingest.columns import Coded
from updater.inputs.files.columns import coded
from updater_client.errors import shown

WINDOWS = (96, 256)  # Most fields end within the first many bytes, and a long address within the second.
LINE_FEED = ord("\n")
PIECE_BYTES = 2**18  # searched for line feeds at a time, which keeps the work in the processor's cache


class Text:
    """UTF-8 that ends in a line feed. Each line runs from its `starts` to its `ends`, and empty ones are left out."""

    def __init__(self, data: bytes) -> None:
        self._data = data.ljust(max(WINDOWS), b"\n")
        self.bytes = np.frombuffer(self._data, np.uint8)
        pieces = range(0, len(self._data), PIECE_BYTES)
        line_feeds = np.concatenate(
            [at + np.flatnonzero(self.bytes[at : at + PIECE_BYTES] == LINE_FEED) for at in pieces]
        )
        starts = np.concatenate([[0], line_feeds[:-1] + 1])
        ends = line_feeds - self.has("\r", line_feeds - 1)
        self.starts = starts[starts < ends]
        self.ends = ends[starts < ends]

    def windows(self, starts: Ints, size: int) -> Array:
        """So many bytes from each start, as strings of a fixed size. One that would pass the end begins earlier."""
        everywhere = np.ndarray(len(self.bytes) - size + 1, f"S{size}", self._data, strides=(1,))
        return everywhere[starts.clip(0, len(everywhere) - 1)]

    def find(self, character: str, starts: Ints, ends: Ints, sizes: tuple[int, ...] = WINDOWS) -> Ints:
        """The first place of that character in each span, or else the span's end."""
        wanted = character.encode()
        if not sizes:
            found = np.fromiter(map(self._data.find, repeat(wanted), starts.tolist(), ends.tolist()), int)
            return np.where(found < 0, ends, found)
        size = sizes[0]
        steps = np.strings.find(self.windows(starts, size), wanted)
        steps[steps < 0] = size
        places: Ints = np.minimum(starts + steps, ends)
        is_open = (steps == size) & (places < ends)
        left = np.flatnonzero(is_open | (starts > len(self.bytes) - size))
        places[left] = self.find(character, starts[left], ends[left], sizes[1:])
        return places

    def has(self, character: str, places: Ints) -> Flags:
        return self.bytes.take(places, mode="clip") == ord(character)

    def cut(self, starts: Ints, ends: Ints) -> pa.Array:
        """A piece of each line. Whatever its bounds are, it stays within its line."""
        bounds = np.zeros(2 * len(starts) + 1, np.int32)
        bounds[0:-1:2] = starts.clip(self.starts, self.ends)
        bounds[1::2] = ends.clip(bounds[0:-1:2], self.ends)
        bounds[-1] = len(self._data)
        # Arrow's strings lie end to end. So what is between two pieces is a string too, and is marked as null.
        every_other = b"\x55" * (len(starts) // 4 + 1)
        buffers = [pa.py_buffer(part) for part in (every_other, bounds, self._data)]
        return pc.drop_null(pa.Array.from_buffers(pa.string(), 2 * len(starts), buffers))

    def malformed(self, is_bad: Flags, problem: str) -> dict[int, str]:
        """As in `Columns`. Only the last message is ever shown."""
        rows = np.flatnonzero(is_bad).tolist()
        if not rows:
            return {}
        return dict.fromkeys(rows, f"the line {problem}: {shown(self.line(rows[-1]))}")

    def line(self, number: int) -> str:
        return self._data[self.starts[number] : self.ends[number]].decode()


def column(pieces: pa.Array) -> Coded:
    """An empty piece is a missing field."""
    found = coded(pieces)
    if "" in found.values:
        found.values[found.values.index("")] = None
    return found
