"""The query of an address, as typed fields."""

from collections.abc import Collection
from typing import Any

import msgspec
from aiohttp import web

from updater_client.errors import RequestError, shown, unknown


def read_query[Shape: msgspec.Struct](
    request: web.Request, shape: type[Shape], others: Collection[str] = (), **fixed: Any
) -> Shape:
    """`others` are parameters that the caller reads itself, and `fixed` are fields that the query cannot set."""
    known = [name for name in shape.__struct_fields__ if name not in fixed]
    fields = dict(fixed)
    try:
        for name in sorted(set(request.query).difference(others)):
            if name not in known:
                raise RequestError("bad_request", unknown("parameter", name, [*known, *others]))
            fields[name] = _value(name, request.query.getall(name))
        return msgspec.convert(fields, shape, strict=False)
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        raise RequestError("bad_request", str(error).replace("$.", "")[:300]) from None


def _value(name: str, texts: list[str]) -> Any:
    if name in ("by", "fields"):
        return [part for text in texts for part in text.split(",") if part]
    if name == "where" and not texts[0].startswith("{"):
        return _where(texts)
    if len(texts) > 1:
        raise RequestError("bad_request", f"give {name} only once")
    return msgspec.json.decode(texts[0]) if name in ("where", "key") else texts[0]


def _where(texts: list[str]) -> dict[str, list[str]]:
    """
    >>> _where(["country=DE", "country=FR", "path=/?a=b"])
    {'country': ['DE', 'FR'], 'path': ['/?a=b']}
    """
    where: dict[str, list[str]] = {}
    for text in texts:
        label, is_pair, value = text.partition("=")
        if not is_pair:
            raise RequestError("bad_request", f"where takes LABEL=VALUE or a JSON object, not {shown(text)}")
        where.setdefault(label, []).append(value)
    return where
