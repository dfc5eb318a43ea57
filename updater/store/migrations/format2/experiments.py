"""Experiments. Format 2 kept each decision for good, so it has none that was withdrawn."""

from typing import Any

import msgspec

type Saved = dict[str, Any]


def experiment(saved: Saved, config: Saved, stream: Saved) -> Saved:
    tests = saved["roster"]["tests"]
    columns = dict(tests["columns"])
    columns["unpublished"] = columns.pop("untold")
    verdicts = [{"labels": labels, "record": _record(decided)} for labels, decided in saved["decided"]]
    return {"roster": saved["roster"] | {"tests": tests | {"columns": columns}}, "verdicts": verdicts}


def decision(record: Saved) -> Saved:
    return record | {"data": record["data"] | {"withdrawal": None}}


def _record(decided: bytes) -> bytes:
    return msgspec.msgpack.encode({"decided": msgspec.msgpack.decode(decided), "withdrawn": []})
