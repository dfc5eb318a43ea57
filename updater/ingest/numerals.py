"""Numbers and yes/no values as people write them. What is neither stays text, so that its row is rejected."""

import re
import unicodedata

from updater.config.values import as_text

_WORDS = dict.fromkeys(["true", "t", "yes", "y"], True) | dict.fromkeys(["false", "f", "no", "n"], False)
_MARKS = {"point": ".", "comma": ","}
_SPELLINGS = {
    # Digits in threes (or in India's twos and a three), then a fraction, then an exponent.
    decimal: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}(?P<gap>[{groups} '’])(\d{{2,3}}(?P=gap))*\d{{3}})([{mark}]\d*)?(e[+-]?\d+)?",
        re.ASCII | re.IGNORECASE,
    )
    for decimal, mark, groups in [("point", ".", ","), ("comma", ",", ".")]
}


def read_plain(cell: str) -> float | bool | str | None:
    """A cell as programs write it.

    >>> [read_plain(cell) for cell in ["94.0", "1.3e+01", " TRUE", "no", " ", "n/a", "1_0"]]
    [94.0, 13.0, True, False, None, 'n/a', '1_0']
    """
    try:
        return cell if "_" in cell else float(cell)
    except ValueError:
        word = cell.strip().lower()
        return _WORDS.get(word, cell) if word else None


def read_with(decimal: str, cell: str) -> float | None:
    """The number, if the cell is one where the decimal mark is a "point" or a "comma".

    >>> read_with("comma", "1.234,5"), read_with("point", "1,234"), read_with("point", "12,5")
    (1234.5, 1234.0, None)
    """
    text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
    match = _SPELLINGS[decimal].fullmatch(text)
    if not match:
        return None
    try:
        return float(text.replace(match["gap"] or " ", "").replace(_MARKS[decimal], "."))
    except ValueError:  # no digits at all
        return None


def read_unambiguous(cell: object) -> object:
    """A value by itself, with no column around it to settle the decimal mark. What is not read stays as it is.

    >>> [read_unambiguous(cell) for cell in ["0.017", "12,5", "1,234", "yes", 7]]
    [0.017, 12.5, '1,234', True, 7]
    """
    if not isinstance(cell, str):
        return cell
    if not isinstance(plain := read_plain(cell), str):
        return plain
    readings = {read_with(decimal, cell) for decimal in _MARKS} - {None}
    return readings.pop() if len(readings) == 1 else cell


def respelled(cell: str, kinds: tuple[type, ...]) -> str | None:
    """As a config would list it, if the cell spells one of these kinds: "TRUE" is "true", and "1.0" is "1"."""
    plain = read_plain(cell)
    return as_text(plain) if isinstance(plain, kinds) else None


def is_word(cell: str) -> bool:
    """Whether the cell could be a column's name, and so is no number, time, id, yes or no."""
    return isinstance(read_plain(cell), str) and sum(map(str.isalpha, cell)) > sum(map(str.isdigit, cell))
