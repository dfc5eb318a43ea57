"""A column for each label, to each row's number among the distinct keys."""

import secrets

import numpy as np

from updater import limits
from updater.core.columns import Coded, Column
from updater.core.equal import equal_words
from updater.core.grouping import number_integers, number_pairs
from updater.core.keys import KeyList
from updater.inference.arrays import Ints

SAMPLE = 512  # rows
RARE = 0.97  # of the sample are distinct


def number_coded(labels: list[Coded], may_lack: bool) -> tuple[Ints, KeyList]:
    """Number the combinations of labels, with -1 for those that lack one."""
    key = labels[0].codes
    picks: list[Ints] = [np.arange(len(labels[0].values))]
    for label in labels[1:]:
        key, earlier, own = number_pairs(key, label.codes, len(label.values))
        picks = [*(pick[earlier] for pick in picks), own]
    whole = np.ones(len(picks[0]), bool)
    for label, pick in zip(labels, picks, strict=True):
        if may_lack and None in label.values:
            whole &= pick != label.values.index(None)
    if not whole.all():
        key, picks = number_integers(np.where(whole[key], key, -1))[0] - 1, [pick[whole] for pick in picks]
    elif len(labels) == 1:
        return key, KeyList.of([labels[0].values])
    columns = [list(map(label.values.__getitem__, pick.tolist())) for label, pick in zip(labels, picks, strict=True)]
    return key, KeyList.of(columns)


def number_rare(columns: list[Column]) -> tuple[Ints, KeyList] | None:
    """Keys that hardly repeat are told apart faster as bytes than by a dict. None unless all labels are good text."""
    lists = [column for column in columns if isinstance(column, list) and len(column) >= 4 * SAMPLE]
    if not lists or len(lists) < len(columns):
        return None
    try:
        sample = list(zip(*(column[:: len(column) // SAMPLE] for column in lists), strict=True))
        if len(set(sample)) < RARE * len(sample) or any("\0" in "".join(column) for column in lists):
            return None
    except TypeError:
        return None
    keys = KeyList.of(lists)
    if 8 * np.diff(keys.offsets).max() > limits.LABEL_CHARACTERS:
        return None
    key, examples = equal_words(keys.hashes(secrets.randbits(62)).view(np.int64)[:, None])
    again = np.flatnonzero(examples[key] != np.arange(len(key)))
    is_sure = keys.take(again).equals(keys.take(examples[key[again]])).all()  # or else two keys share a hash
    return (key, keys.take(examples)) if is_sure else None
