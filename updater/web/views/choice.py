"""What a page's address asks for."""

from typing import Annotated

from msgspec import Meta, Struct

from updater import limits

PAGE_ROWS = 25


class Choice(Struct, frozen=True, forbid_unknown_fields=True):
    """The query parameters of a view."""

    key: tuple[str, ...] | None = None  # the labels of one key, or of one test
    search: Annotated[str, Meta(max_length=limits.LABEL_CHARACTERS)] = ""
    sort: str = ""
    category: str | None = None
    page: Annotated[int, Meta(ge=1, le=10**9)] = 1
    seconds: Annotated[float, Meta(gt=0)] = 1e12  # of history

    @property
    def offset(self) -> int:
        return (self.page - 1) * PAGE_ROWS
