"""What the translations of Polars' and pyarrow's predicates share."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from forebay._filters import Filter
from forebay.errors import InvalidInputError, NotFoundError, TypeMismatchError

Node = TypeVar("Node")

# Reading a predicate whose form is not one that we know fails with one of these.
UNKNOWN_FORM = (LookupError, ValueError, TypeError, RecursionError)


class Untranslatable(ValueError):
    """No filter is certain to pass exactly the rows that the predicate does."""


def push_down(
    conjuncts: Iterable[Node],
    translate: Callable[[Node], Filter],
    check: Callable[[Filter], object],
) -> tuple[Filter | None, bool]:
    """The filter of the conjuncts that translate and pass `check`, and whether all of them do."""
    pushed, is_complete = None, True
    for conjunct in conjuncts:
        try:
            part = translate(conjunct)
        except UNKNOWN_FORM:
            is_complete = False
            continue
        try:
            check(part)
        except (InvalidInputError, NotFoundError, TypeMismatchError):
            is_complete = False
        else:
            pushed = part if pushed is None else pushed & part
    return pushed, is_complete
