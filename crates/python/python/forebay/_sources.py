"""Turns what users give as input into a series of objects that each export an Arrow stream."""

import importlib.util
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from forebay.errors import TypeMismatchError


def parts_of(source: object, like: object = None) -> Iterator[object]:
    """`like` is the table that the rows are added to, if there is one."""
    streams = _streams_of(source)
    if importlib.util.find_spec("pyarrow") is None:
        return streams
    from forebay._layouts import in_one_layout

    return in_one_layout(streams, like)


def _streams_of(source: object) -> Iterator[object]:
    if (stream := _as_stream(source)) is not None:
        yield stream
    elif isinstance(source, Iterable) and not isinstance(source, (str, bytes, dict)):
        for part in source:
            if (stream := _as_stream(part)) is None:
                raise _refusal(part)
            yield stream
    else:
        raise _refusal(source)


def _as_stream(source: Any) -> Any:
    def is_a(module: str, *classes: str) -> bool:
        # What was never imported cannot have made the source.
        found = sys.modules.get(module)
        return found is not None and isinstance(source, tuple(getattr(found, it) for it in classes))

    # A single column would be taken for a table if it had structs, and lose its nulls.
    if is_a("pyarrow", "ChunkedArray") or is_a("polars", "Series") or is_a("pandas", "Series"):
        raise TypeMismatchError("the input is one column. Put it in a table or a frame")
    if is_a("polars", "DataFrame", "LazyFrame"):
        if sys.modules["polars"].Object in source.collect_schema().dtypes():
            raise TypeMismatchError("a column has Python objects, which Arrow cannot hold")
        return source.collect_batches() if is_a("polars", "LazyFrame") else source
    if is_a("pandas", "DataFrame") and isinstance(source.index, sys.modules["pandas"].RangeIndex):
        # Such an index is kept only as metadata, and would give sorted rows the wrong labels.
        if source.index.name is None:
            return source.reset_index(drop=True)
        return source.set_axis(source.index.to_numpy()).rename_axis(source.index.name)
    # Forebay's tables are datasets too, and have a stream of their own.
    if is_a("pyarrow.dataset", "Dataset") and not hasattr(source, "__arrow_c_stream__"):
        source = source.scanner()
    if is_a("pyarrow.dataset", "Scanner"):
        source = source.to_reader()
    return source if hasattr(source, "__arrow_c_stream__") else None


def _refusal(source: object) -> TypeMismatchError:
    return TypeMismatchError(
        f"a {type(source).__name__} gives no Arrow stream. Pass a table, a frame or a reader of"
        " pyarrow, Polars, pandas or DuckDB, or an iterable of those. For a file, open it with one"
        " of them, as in pyarrow.parquet.ParquetFile(path).iter_batches()"
    )
