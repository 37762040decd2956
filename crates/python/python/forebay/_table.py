"""A cached table."""

from __future__ import annotations

import importlib.util
import os
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, NoReturn

from forebay import _native
from forebay._batches import Batches, Scan
from forebay._display import html_table, human_size
from forebay._filters import Column, Filter, columns_of
from forebay._sources import parts_of
from forebay.errors import InvalidInputError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    from typing_extensions import Self

if TYPE_CHECKING or importlib.util.find_spec("pyarrow") is not None:
    from forebay._pyarrow import Dataset as Base
else:
    Base = object

# A notebook shows this many columns of a wider table.
MAX_COLUMNS_SHOWN = 100


class Size(NamedTuple):
    """`cached_bytes` is the sum of the two that follow."""

    rows: int
    cached_bytes: int
    memory_bytes: int
    disk_only_bytes: int


class ColumnSize(NamedTuple):
    name: str
    type: str
    encodings: list[str]
    bytes: int


class Table(Base):
    """Rows that `Store.cache` has encoded, and that can be read any number of times.

    pyarrow, Polars, pandas and DuckDB take it as it is. It is freed by `free`, at the end of a
    `with`, when its store is closed, or with the last reference to it.
    """

    def __init__(self, native: _native.Table, store: object) -> None:
        self._native = native
        # The store frees its tables when it is collected.
        self._store = store
        super().__init__()

    @property
    def num_rows(self) -> int:
        return self.size().rows

    @property
    def column_names(self) -> list[str]:
        return self._native.column_names()

    def size(self) -> Size:
        return Size(*self._native.size())

    def column_sizes(self) -> list[ColumnSize]:
        return [ColumnSize(*column) for column in self._native.column_sizes()]

    def scan(
        self,
        columns: str | int | Column | Iterable[str | int | Column] | None = None,
        *,
        filter: Filter | None = None,
        limit: int | None = None,
        batch_size: int | None = None,
    ) -> Scan:
        """These columns of the first `limit` rows that pass `filter`. Only those are decoded."""
        if filter is not None and not isinstance(filter, Filter):
            raise TypeError("filter must be made from forebay.col, as in forebay.col('x') < 3")
        if min(limit or 0, batch_size or 0) < 0:
            raise InvalidInputError("limit and batch_size cannot be negative")
        paths = None if columns is None else [column._path for column in columns_of(columns)]
        native_filter = None if filter is None else filter._native
        return Scan(self._native.scan(paths, native_filter, limit, batch_size))

    def to_polars(self) -> pl.LazyFrame:
        """A lazy frame, whose queries read only the columns and rows that they need."""
        from forebay._polars import lazy_frame

        return lazy_frame(self.scan)

    def to_pyarrow(self) -> pa.Table:
        """All the rows, decoded. They are outside the budget."""
        import pyarrow as pa

        return pa.Table.from_batches(map(pa.record_batch, self), pa.schema(self.scan()))

    def to_pandas(self) -> pd.DataFrame:
        """All the rows, decoded. They are outside the budget."""
        return self.to_pyarrow().to_pandas()

    def append(self, source: object) -> None:
        """Adds rows with the same columns, from any source that `Store.cache` takes: all or none."""
        self._native.append(parts_of(source, like=self))

    def export(self, target: str | os.PathLike[str] | IO[bytes]) -> None:
        """Writes the encoded rows to a path or a binary file, for `Store.import_table`.

        A file at the path is replaced only once the new one is complete.
        """
        if not isinstance(target, (str, os.PathLike)):
            self._native.export(target)
            return
        path = Path(target)
        if path.exists() and not path.is_file():
            # A rename would replace the device or the pipe itself.
            with path.open("wb") as file:
                self._native.export(file)
            return
        path = path.resolve()
        unfinished = path.with_name(f".forebay-{secrets.token_hex(8)}")
        try:
            with unfinished.open("xb") as file:
                if path.exists():
                    unfinished.chmod(path.stat().st_mode & 0o777)
                self._native.export(file)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def ticket(self) -> bytes:
        """A name for the table as it is now, which its own store can `resolve`. It has no rows."""
        return self._native.ticket()

    def free(self) -> None:
        """Frees its memory and its disk. Batches stay valid, and scans under way finish."""
        self._native.free()

    @property
    def is_freed(self) -> bool:
        return self._native.is_freed()

    def __len__(self) -> int:
        return self.num_rows

    def __iter__(self) -> Batches:
        return iter(self.scan())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()

    def __arrow_c_schema__(self) -> object:
        return self._native.schema_capsule()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.scan().__arrow_c_stream__()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Forebay table cannot be pickled, since its memory belongs to this process. To name"
            " it, send table.ticket(), which Store.resolve takes. To move its rows, use"
            " table.export() and Store.import_table"
        )

    def _summary(self) -> str:
        if self.is_freed:
            return "freed"
        size = self.size()
        return (
            f"{size.rows:,} rows of {len(self.column_names):,} columns in"
            f" {human_size(size.cached_bytes)}, of which {human_size(size.disk_only_bytes)} only on disk"
        )

    def __repr__(self) -> str:
        return f"<forebay.Table: {self._summary()}>"

    def _repr_html_(self) -> str:
        columns = [] if self.is_freed else self.column_sizes()[:MAX_COLUMNS_SHOWN]
        rows = ([it.name, it.type, ", ".join(it.encodings), human_size(it.bytes)] for it in columns)
        headings = ["Column", "Type", "Encoding", "Size"]
        return html_table(f"Forebay table: {self._summary()}", headings, rows)
