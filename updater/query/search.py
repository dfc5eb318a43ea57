"""What a search matches, wherever one is typed."""

from collections.abc import Iterable


def holding(search: str, rows: Iterable[Iterable[str]]) -> list[bool]:
    """Which rows have every word of the search, in any of their texts and in either case.

    >>> holding("R13 svc7", [("svc7", "/api/r13"), ("svc7", "/api/r2")])
    [True, False]
    """
    texts = [" ".join(row).casefold() for row in rows]
    found = [True] * len(texts)
    for word in set(search.casefold().split()):
        found = [so_far and word in text for so_far, text in zip(found, texts, strict=True)]
    return found
