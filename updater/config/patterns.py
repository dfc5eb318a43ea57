"""The regular expression of a `follow` input. Arrow runs it with RE2, and wants a name on each capturing group."""

import re
from collections.abc import Collection, Iterator

# Quoted text, an escape, a class of characters; or else the opening of a group that captures.
PARTS = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|(?P<group>\(\?P?<(?P<name>\w+)>|\((?!\?))", re.DOTALL
)


def group_names(pattern: str) -> list[str]:
    return [part["name"] for part in PARTS.finditer(pattern) if part["name"]]


def capturing(pattern: str, names: Collection[str]) -> str:
    r"""The same pattern, in which only these groups capture. Each one that does not makes it faster.

    >>> capturing(r"(?P<a>x|y) (?<b>[(]) \((z)\)", {"b"})
    '(?:x|y) (?P<b>[(]) \\((?:z)\\)'
    """

    def opening(part: re.Match[str]) -> str:
        if not part["group"]:
            return part[0]
        return f"(?P<{part['name']}>" if part["name"] in names else "(?:"

    return PARTS.sub(opening, pattern)


def faults(pattern: str) -> Iterator[str]:
    import pyarrow as pa  # Only a config with a pattern pays for this import.
    import pyarrow.compute as pc

    names = group_names(pattern)
    try:
        pc.extract_regex(pa.nulls(1, pa.string()), capturing(pattern, names))
    except pa.ArrowInvalid as error:
        cause = str(error).removeprefix("Invalid regular expression: ")
        yield f"{cause}; this is RE2, with no lookaround or backreference"
        return
    if any(part[0] == r"\C" for part in PARTS.finditer(pattern)):
        yield r"\C could cut a character in two; use a dot"
    if not names:
        yield "name a group for each field, as in (?P<status>\\d+)"
    yield from (f"two groups are named {name!r}" for name in sorted(set(names)) if names.count(name) > 1)
