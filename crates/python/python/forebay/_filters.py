"""Conditions on a table's rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NoReturn

from forebay import _native


class Filter:
    """A condition, made from `col`. Combine them with `&`, `|` and `~`.

    Nulls and floats follow SQL: a comparison with a null passes no row, nor does its negation.
    All NaNs are equal, and greater than every other number.
    """

    def __init__(self, native: _native.Filter) -> None:
        self._native = native

    def __and__(self, other: Filter) -> Filter:
        if not isinstance(other, Filter):
            return NotImplemented
        return Filter(self._native.both(other._native))

    def __or__(self, other: Filter) -> Filter:
        if not isinstance(other, Filter):
            return NotImplemented
        return ~(~self & ~other)

    def __invert__(self) -> Filter:
        return Filter(self._native.negated())

    def __bool__(self) -> NoReturn:
        # `a and b`, or `1 < col("x") < 5`, would otherwise drop a condition without a word.
        raise TypeError("a filter has no truth value: use &, | and ~, or between()")


class Column:
    """A column, or a field of a struct. Compare it with a value to make a `Filter`."""

    def __init__(self, root: str | int, names: tuple[str, ...] = ()) -> None:
        self._path = (root, names)

    def field(self, name: str) -> Column:
        """A field of this struct. `col("a.b")` means the same, unless a column has that name."""
        root, names = self._path
        return Column(root, (*names, name))

    def _compare(self, test: str, value: object) -> Filter:
        return Filter(_native.Filter.compare(self._path, test, value))

    def __eq__(self, value: object) -> Filter:  # type: ignore[override]
        return self._compare("eq", value)

    def __ne__(self, value: object) -> Filter:  # type: ignore[override]
        return self._compare("ne", value)

    def __lt__(self, value: object) -> Filter:
        return self._compare("lt", value)

    def __le__(self, value: object) -> Filter:
        return self._compare("le", value)

    def __gt__(self, value: object) -> Filter:
        return self._compare("gt", value)

    def __ge__(self, value: object) -> Filter:
        return self._compare("ge", value)

    def between(self, low: object, high: object) -> Filter:
        """Both ends are included."""
        return (self >= low) & (self <= high)

    def is_in(self, values: Iterable[object]) -> Filter:
        if isinstance(values, (str, bytes)):
            raise TypeError("is_in takes a list of values, not one string")
        return Filter(_native.Filter.is_in(self._path, list(values)))

    def _is_in_first_column_of(self, table: object) -> Filter:
        return Filter(_native.Filter.is_in(self._path, table))

    def is_null(self) -> Filter:
        return Filter(_native.Filter.is_null(self._path))

    def is_not_null(self) -> Filter:
        return ~self.is_null()

    def starts_with(self, prefix: str | bytes) -> Filter:
        return self._compare("starts_with", prefix)

    def ends_with(self, suffix: str | bytes) -> Filter:
        return self._compare("ends_with", suffix)

    def contains(self, part: str | bytes) -> Filter:
        """`part` is plain text, not a pattern."""
        return self._compare("contains", part)


def col(column: str | int | Column) -> Column:
    """A column by its name or its position: `col("quantity") < 24`."""
    return column if isinstance(column, Column) else Column(column)


def columns_of(columns: str | int | Column | Iterable[str | int | Column]) -> list[Column]:
    """An argument that names one column or several, as a list."""
    return [col(columns)] if isinstance(columns, (str, int, Column)) else list(map(col, columns))
