"""Keys as tuples of their labels' values, for work that is done one key at a time."""

from collections.abc import Collection

from updater.arrays.keys import KeyList


def as_tuples(keys: KeyList) -> list[tuple[str, ...]]:
    return list(zip(*keys.columns(), strict=True)) if keys.labels else [()] * len(keys)


def as_key_list(keys: Collection[tuple[str, ...]]) -> KeyList:
    return KeyList.of(list(zip(*keys, strict=True)), len(keys))
