"""What a page's address asks for."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from updater import limits

PAGE_ROWS = 25
ALL_TIME_S = 1e12


class Period(NamedTuple):
    """The time that charts show. With no `until`, it ends now and moves along."""

    seconds: float
    until: float | None

    def ends(self, now: float) -> tuple[float, float]:
        end = now if self.until is None else min(self.until, now)
        return end - self.seconds, end


class Choice(Struct, frozen=True, forbid_unknown_fields=True):
    """The query parameters of a view."""

    key: tuple[str, ...] | None = None  # the labels of one key, test or group
    search: Annotated[str, Meta(max_length=limits.LABEL_CHARACTERS)] = ""
    only: str = ""  # the rows that have this status
    sort: str = ""
    category: str | None = None
    page: Annotated[int, Meta(ge=1, le=10**9)] = 1
    seconds: Annotated[float, Meta(gt=0, le=ALL_TIME_S)] | None = None
    until: Annotated[float, Meta(gt=0, le=ALL_TIME_S)] | None = None
    format: Literal["json", "csv"] = "json"  # As CSV, a view is all the pages of its table.

    @property
    def offset(self) -> int:
        return (self.page - 1) * PAGE_ROWS

    @property
    def period(self) -> Period:
        return Period(self.seconds or ALL_TIME_S, self.until)

    def key_of(self, labels: tuple[str, ...]) -> tuple[str, ...] | None:
        """The key, if it could be one with these labels."""
        key = self.key
        return key if key is not None and len(key) == len(labels) and "\0" not in "".join(key) else None
