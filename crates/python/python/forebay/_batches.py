"""Rows on their way out of a store. pyarrow, Polars, pandas and DuckDB take each class here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from forebay import _native

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa
    from typing_extensions import Self


class Batch:
    """Some rows in Arrow's form. They are yours, and stay valid after their table is freed."""

    def __init__(self, native: _native.Batch) -> None:
        self._native = native

    @property
    def num_rows(self) -> int:
        return self._native.num_rows()

    @property
    def column_names(self) -> list[str]:
        return self._native.column_names()

    def to_pyarrow(self) -> pa.RecordBatch:
        """The same rows, with no copy."""
        import pyarrow as pa

        return pa.record_batch(self)

    def to_polars(self) -> pl.DataFrame:
        import polars as pl

        return pl.DataFrame(self)

    def __len__(self) -> int:
        return self.num_rows

    def __repr__(self) -> str:
        return f"<forebay.Batch: {self.num_rows:,} rows of {self.column_names}>"

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self._native.array_capsules()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._native.stream_capsule()


class Batches:
    """Batches that can be read once. They hold memory until their end, `close` or a `with`."""

    def __init__(self, native: _native.Batches) -> None:
        self._native = native

    def close(self) -> None:
        """Frees the rows that have not been read."""
        self._native.close()

    def __iter__(self) -> Iterator[Batch]:
        return self

    def __next__(self) -> Batch:
        batch = self._native.next_batch()
        if batch is None:
            raise StopIteration
        return Batch(batch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __arrow_c_schema__(self) -> object:
        return self._native.schema_capsule()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._native.stream_capsule()


class Scan:
    """Some columns and rows of a table. Each time that it is read, it sees the table as it is then."""

    def __init__(self, native: _native.Scan) -> None:
        self._native = native

    def __iter__(self) -> Batches:
        return Batches(self._native.open())

    def __arrow_c_schema__(self) -> object:
        return iter(self).__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return iter(self).__arrow_c_stream__()
