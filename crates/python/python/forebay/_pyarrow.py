"""A table as a `pyarrow.dataset.Dataset`, which is how DuckDB pushes its columns and filters down.

A pyarrow expression has no accessors, so it is read in the form that it is pickled in: an IPC file
whose columns are its literals, and whose metadata lists its nodes in prefix order. Whatever is not
understood there is left for pyarrow to apply.

pyarrow cannot filter string views, so DuckDB offers no filter at all to a dataset that has one. Polars
gives all its strings so. The dataset therefore shows them as large strings.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from forebay import _native
from forebay._batches import Scan
from forebay._filters import Column, Filter, col
from forebay._layouts import without_views
from forebay._pushdown import UNKNOWN_FORM, Untranslatable, push_down

COMPARISONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}

# pyarrow's C++ code cannot call `scanner`, and reads the files of the base class. It must not take
# the table for empty, so there is one file, which cannot exist and whose name says what to do.
NO_FILE = "/dev/null/pass pyarrow.RecordBatchReader.from_stream(table), not the Forebay table"


class Dataset(ds.FileSystemDataset):  # type: ignore[misc]
    """The base of `forebay.Table` when pyarrow is installed."""

    scan: Callable[..., Scan]

    def __init__(self) -> None:
        file_format = ds.IpcFileFormat()
        no_file = file_format.make_fragment(NO_FILE, LocalFileSystem())
        super().__init__(
            [no_file], without_views(pa.schema(self.scan())), file_format, LocalFileSystem()
        )

    def scanner(
        self, columns: list[str] | None = None, filter: ds.Expression | None = None, **_: object
    ) -> Scanner:
        """As for any dataset of pyarrow's, but `columns` must be names."""
        if isinstance(columns, dict):
            raise TypeError("a Forebay table takes a list of columns, and computes none")
        return Scanner(self.scan, self.schema, columns, filter)

    def filter(self, expression: object) -> NoReturn:
        raise TypeError("use scan(filter=...), or scanner(filter=...) for pyarrow's expressions")


class Scanner:
    """The reading methods of `pyarrow.dataset.Scanner`. That one would read far ahead."""

    def __init__(
        self,
        scan: Callable[..., Scan],
        schema: pa.Schema,
        columns: list[str] | None,
        predicate: ds.Expression | None,
    ) -> None:
        self.projected_schema = without_views(pa.schema(scan(columns)))
        self._columns = columns
        self._unpushed = None
        pushed = None
        if predicate is not None:
            tree = _parse(predicate)
            pushed, is_complete = push_down(
                _conjuncts_of(tree), _Translator(schema).filter, lambda it: scan(filter=it)
            )
            if not is_complete:
                self._unpushed = predicate
                tested = _columns_in(tree)
                needs_all = columns is None or tested is None
                columns = None if needs_all else sorted({*(columns or ()), *(tested or ())})
        self._scan = scan(columns, filter=pushed)

    def to_reader(self) -> pa.RecordBatchReader:
        reader = pa.RecordBatchReader.from_stream(self._scan)
        if (schema := without_views(reader.schema)) != reader.schema:
            reader = reader.cast(schema)
        if self._unpushed is None:
            return reader
        return pa.RecordBatchReader.from_batches(self.projected_schema, self._filtered(reader))

    def _filtered(self, reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        for batch in reader:
            rows = pa.table(batch).filter(self._unpushed)
            yield from (rows if self._columns is None else rows.select(self._columns)).to_batches()

    def to_batches(self) -> Iterator[pa.RecordBatch]:
        yield from self.to_reader()

    def to_table(self) -> pa.Table:
        return self.to_reader().read_all()

    def count_rows(self) -> int:
        return sum(batch.num_rows for batch in self.to_reader())

    def head(self, num_rows: int) -> pa.Table:
        batches, rows = [], 0
        for batch in self.to_reader():
            batches.append(batch)
            rows += batch.num_rows
            if rows >= num_rows:
                break
        return pa.Table.from_batches(batches, self.projected_schema).slice(0, num_rows)


def _parse(expression: ds.Expression) -> Any:
    """A tree of `("field", *names)`, `("literal", array)` and `("call", name, *arguments)`.

    A call's options are its last argument. It is `None` if the form is unknown.
    """

    def node(kind: str, value: str) -> Any:
        match kind:
            case "field_ref":
                return ("field", value)
            case "nested_field_ref":
                return ("field", *(node(*entries.pop())[1] for _ in range(int(value))))
            case "literal" | "options":
                return ("literal", literals.column(int(value)))
            case "call":
                arguments = []
                while (entry := entries.pop())[0] != "end":
                    arguments.append(node(*entry))
                return ("call", value, *arguments)
        raise Untranslatable

    try:
        pickled = expression.__reduce__()[1][0]
        literals = pa.ipc.open_file(pickled).get_batch(0)
        entries = _native.ordered_metadata(pickled.to_pybytes())[::-1]
        return node(*entries.pop())
    except (pa.ArrowException, *UNKNOWN_FORM):
        return None


def _conjuncts_of(tree: Any) -> list[Any]:
    match tree:
        case ("call", "and_kleene", left, right):
            return _conjuncts_of(left) + _conjuncts_of(right)
    return [tree]


def _columns_in(tree: Any) -> set[str] | None:
    match tree:
        case ("field", name, *_):
            return {name}
        case ("literal", _):
            return set()
        case ("call", _, *arguments):
            return {name for argument in arguments for name in _columns_in(argument) or ()}
    return None


class _Translator:
    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema

    def filter(self, node: Any) -> Filter:
        match node:
            case ("call", "and_kleene", left, right):
                return self.filter(left) & self.filter(right)
            case ("call", "or_kleene", left, right):
                return self.filter(left) | self.filter(right)
            case ("call", "invert", inner):
                return ~self.filter(inner)
            case ("field", *_):
                column, data_type = self.column(node)
                if pa.types.is_boolean(data_type):
                    return column._compare("eq", True)
            case ("call", "is_valid", field):
                return self.column(field)[0].is_not_null()
            case ("call", "is_null", field, *_):
                column, data_type = self.column(field)
                # Its option would count a NaN as null.
                if not pa.types.is_floating(data_type):
                    return column.is_null()
            case ("call", "is_in", field, ("literal", options)):
                column, data_type = self.column(field)
                members = options.field("value_set").flatten()
                is_float = pa.types.is_floating(data_type)
                if members.null_count == 0 and not is_float and _same(data_type, members.type):
                    # pyarrow's answer for a null is false, where SQL's is unknown.
                    return column.is_not_null() & column._is_in_first_column_of(_table(members))
            case ("call", "if_else", ("call", "is_valid", field), inner, ("literal", otherwise)):
                # This is how DuckDB asks for SQL's `IN`.
                if inner[:3] == ("call", "is_in", field) and otherwise.null_count == 1:
                    column = self.column(field)[0]
                    return self.filter(inner) | (column.is_null() & column._compare("eq", None))
            case ("call", function, field, ("literal", value)):
                return self.compare(field, COMPARISONS[function], value)
        raise Untranslatable

    def compare(self, field: Any, test: str, value: pa.Array) -> Filter:
        column, data_type = self.column(field)
        if value.null_count > 0 or not _same(data_type, value.type):
            raise Untranslatable
        comparison = column._compare(test, _table(value))
        if not pa.types.is_floating(data_type):
            return comparison
        if math.isnan(value[0].as_py()):
            raise Untranslatable
        # In pyarrow a NaN is greater than nothing.
        is_number = column._compare("ne", math.nan)
        return comparison & is_number if test in ("gt", "ge") else comparison

    def column(self, node: Any) -> tuple[Column, pa.DataType]:
        """The column or field that `node` names, and the type of its values."""
        match node:
            case ("field", root, *names):
                column, data_type = col(root), self.schema.field(root).type
                for name in names:
                    if not pa.types.is_struct(data_type):
                        raise Untranslatable
                    column, data_type = column.field(name), data_type.field(name).type
                is_dictionary = pa.types.is_dictionary(data_type)
                return column, data_type.value_type if is_dictionary else data_type
        raise Untranslatable


def _table(values: pa.Array) -> pa.Table:
    return pa.table({"value": values})


def _same(column: pa.DataType, value: pa.DataType) -> bool:
    """Whether pyarrow compares values of these types exactly."""
    kinds = (
        pa.types.is_integer,
        pa.types.is_decimal,
        lambda it: it in (pa.string(), pa.large_string(), pa.string_view()),
    )
    return bool(column == value or any(is_kind(column) and is_kind(value) for is_kind in kinds))
