"""Lists come in pages. A cursor is the key of the last item, so items that come or go shift no other."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

T = TypeVar("T")

MOST_ITEMS = 1000
Limit = Annotated[int, Meta(ge=1, le=MOST_ITEMS, description="The most items in the page.")]


class Paged(Struct, kw_only=True):
    limit: Limit = 100
    after: Annotated[str, Meta(max_length=400, description="The `next` of the page before.")] = ""


class Page(Struct, Generic[T]):
    items: list[T]
    next: str | None  # None on the last page


def page(following: Iterable[T], limit: int, cursor: Callable[[T], str]) -> Page[T]:
    """Of the items that follow the cursor, in their order."""
    items = list(islice(following, limit + 1))
    return Page(items[:limit], cursor(items[limit - 1]) if len(items) > limit else None)
