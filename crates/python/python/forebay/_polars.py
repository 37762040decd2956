"""A table as a Polars `LazyFrame`, through an IO plugin.

Polars hands the plugin its columns, a predicate and a limit. The predicate is read in its JSON
form, after Polars has coerced its types, so a cast that could change a value shows as a node, and
stops the translation. Polars and Forebay order floats alike: NaN is greatest, and -0.0 is 0.0.
"""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from forebay._batches import Scan
from forebay._filters import Column, Filter, col
from forebay._pushdown import UNKNOWN_FORM, Untranslatable, push_down

COMPARISONS = {"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtEq": "le", "Gt": "gt", "GtEq": "ge"}
MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
ENDS = {"Both": ("ge", "le"), "Left": ("ge", "lt"), "Right": ("gt", "le"), "None": ("gt", "lt")}


def lazy_frame(scan: Callable[..., Scan]) -> pl.LazyFrame:
    """`scan` is the table's method of that name."""
    schema = pl.DataFrame(scan(limit=0)).schema

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        pushed, is_complete = None, predicate is None
        # Polars' limit counts the rows before the predicate, and a scan's counts those after.
        if predicate is not None and rows is None:
            pushed, is_complete = push_down(
                _conjuncts_of(predicate), _Translator(schema).filter, lambda it: scan(filter=it)
            )
        for batch in scan(columns, filter=pushed, limit=rows):
            frame = batch.to_polars()
            yield frame if is_complete or predicate is None else frame.filter(predicate)

    return register_io_source(read, schema=schema)


def _conjuncts_of(predicate: pl.Expr) -> Iterator[Any]:
    try:
        nodes = [json.loads(predicate.meta.serialize(format="json"))]
    except (pl.exceptions.PolarsError, *UNKNOWN_FORM):
        nodes = [None]
    while nodes:
        match node := nodes.pop():
            case {"BinaryExpr": {"left": left, "op": "And" | "LogicalAnd", "right": right}}:
                nodes += [left, right]
            case _:
                yield node


class _Translator:
    def __init__(self, schema: pl.Schema) -> None:
        self.schema = schema

    def filter(self, node: Any) -> Filter:
        match node:
            case {"BinaryExpr": {"left": left, "op": "And" | "LogicalAnd", "right": right}}:
                return self.filter(left) & self.filter(right)
            case {"BinaryExpr": {"left": left, "op": "Or" | "LogicalOr", "right": right}}:
                return self.filter(left) | self.filter(right)
            case {"BinaryExpr": {"left": {"Literal": _} as value, "op": op, "right": column}}:
                return self.compare(column, MIRRORED[COMPARISONS[op]], value)
            case {"BinaryExpr": {"left": column, "op": op, "right": value}}:
                return self.compare(column, COMPARISONS[op], value)
            case {"Function": {"function": {"StructExpr": _}}} | {"Column": _}:
                column, dtype = self.column(node)
                if dtype == pl.Boolean:
                    return column._compare("eq", True)
            case {"Function": {"function": function, "input": inputs}}:
                return self.call(function, inputs)
        raise Untranslatable

    def call(self, function: Any, inputs: list[Any]) -> Filter:
        match function, inputs:
            case {"Boolean": "Not"}, [inner]:
                return ~self.filter(inner)
            case {"Boolean": "IsNull"}, [column]:
                return self.column(column)[0].is_null()
            case {"Boolean": "IsNotNull"}, [column]:
                return self.column(column)[0].is_not_null()
            case {"Boolean": {"IsBetween": {"closed": closed}}}, [column, low, high]:
                above, below = ENDS[closed]
                return self.compare(column, above, low) & self.compare(column, below, high)
            case {"Boolean": {"IsIn": {"nulls_equal": False}}}, [column, values]:
                column, dtype = self.column(column)
                values = _value_of(values)
                if isinstance(values.dtype, pl.List):
                    # In Polars a null in the list matches nothing, and makes no answer unknown.
                    members = values.explode().drop_nulls()
                    if len(members) > 0 and _are_comparable(dtype, members.dtype):
                        return column._is_in_first_column_of(members.to_frame())
            case {"StringExpr": "StartsWith"}, [column, value]:
                return self.compare(column, "starts_with", value)
            case {"StringExpr": "EndsWith"}, [column, value]:
                return self.compare(column, "ends_with", value)
            case {"StringExpr": {"Contains": {"literal": True}}}, [column, value]:
                return self.compare(column, "contains", value)
        raise Untranslatable

    def compare(self, column_node: Any, test: str, value_node: Any) -> Filter:
        column, dtype = self.column(column_node)
        value = _value_of(value_node)
        if not _are_comparable(dtype, value.dtype):
            raise Untranslatable
        return column._compare(test, value.to_frame())

    def column(self, node: Any) -> tuple[Column, Any]:
        """The column or field that `node` reads, and its type in Polars."""
        match node:
            case {"Column": name}:
                return col(name), self.schema[name]
            case {"Function": {"function": {"StructExpr": {"FieldByName": name}}, "input": [of]}}:
                column, dtype = self.column(of)
                if isinstance(dtype, pl.Struct):
                    return column.field(name), dtype.to_schema()[name]
            case {"Cast": {"expr": inner, "dtype": {"Literal": {"Decimal": [precision, scale]}}}}:
                column, dtype = self.column(inner)
                # More digits at the same scale change no value.
                is_decimal = isinstance(dtype, pl.Decimal)
                if is_decimal and dtype.scale == scale and dtype.precision <= precision:
                    return column, dtype
        raise Untranslatable


def _value_of(node: Any) -> pl.Series:
    """The one value of a literal."""
    match node:
        case {"Literal": {"Scalar": _}}:
            try:
                literal = pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")
                value = pl.select(literal).to_series()
            except pl.exceptions.PolarsError:
                raise Untranslatable from None
            # JSON has no NaN or infinity, and writes null for those.
            if value.null_count() == 0:
                return value
    raise Untranslatable


def _are_comparable(column: Any, value: Any) -> bool:
    """Whether Polars compares values of these types as they are."""
    if isinstance(column, pl.Decimal):
        return isinstance(value, pl.Decimal)
    is_plain = column.is_numeric() or column.is_temporal()
    return bool(column == value and (is_plain or column in (pl.String, pl.Binary, pl.Boolean)))
