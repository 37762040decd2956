"""The memory budget, and the calls that put rows under it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from typing import IO, TYPE_CHECKING, NamedTuple, NoReturn

from forebay import _native
from forebay._batches import Batches
from forebay._display import html_table, human_size
from forebay._filters import Column, columns_of
from forebay._sources import parts_of
from forebay._table import Table
from forebay.errors import InvalidInputError

if TYPE_CHECKING:
    from typing_extensions import Self


class Stats(NamedTuple):
    """A store's figures, in bytes."""

    limit: int
    used: int
    peak: int
    disk_bytes: int
    disk_bytes_read: int
    disk_bytes_written: int


class Store:
    """One memory budget for cached tables and sorts. What does not fit goes to temporary files.

    `memory` and `disk_quota` are bytes, or text such as "256MiB". The default budget is 60% of the
    machine's or the container's memory. `spill_dir` is one folder or several. Any thread may use a
    store. It is closed by `close`, or at the end of a `with`.
    """

    def __init__(
        self,
        memory: int | str | None = None,
        *,
        spill_dir: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
        disk_quota: int | str | None = None,
    ) -> None:
        folders = [spill_dir] if isinstance(spill_dir, (str, os.PathLike)) else spill_dir or []
        # Text has a clear error for every mistake, such as a negative number or a fraction.
        memory, disk_quota = (None if it is None else str(it) for it in (memory, disk_quota))
        self._native = _native.Store(memory, folders, disk_quota)
        for warning in self._native.warnings():
            warnings.warn(warning, RuntimeWarning, stacklevel=2)

    def cache(self, source: object) -> Table:
        """Encodes all the rows of `source`, which is read a batch at a time and not kept.

        It is anything that gives an Arrow stream, such as a table, a frame, a reader, a dataset or
        a relation of pyarrow, Polars, pandas or DuckDB. It can also be an iterable of those.
        """
        return Table(self._native.cache(parts_of(source)), self)

    def sort(
        self,
        source: object,
        by: str | int | Column | Iterable[str | int | Column],
        *,
        descending: bool | Sequence[bool] = False,
        nulls_first: bool = False,
    ) -> Batches:
        """Reads all of `source`, as `cache` does, and returns its rows in order. Ties keep theirs."""
        columns = columns_of(by)
        directions = [descending] * len(columns) if isinstance(descending, bool) else descending
        if len(directions) != len(columns):
            raise InvalidInputError("descending must be one bool, or have one for each column")
        keys = [(it._path, descends, nulls_first) for it, descends in zip(columns, directions)]
        return Batches(self._native.sort(parts_of(source), keys))

    def import_table(self, source: str | os.PathLike[str] | IO[bytes]) -> Table:
        """Reads what `Table.export` wrote, from a path or a binary file, and checks all of it."""
        if isinstance(source, (str, os.PathLike)):
            with open(source, "rb") as file:
                return self.import_table(file)
        return Table(self._native.import_table(source), self)

    def resolve(self, ticket: bytes) -> Table:
        """The table of this store that gave `ticket`, unless it has been freed or appended to."""
        return Table(self._native.resolve(ticket), self)

    def stats(self) -> Stats:
        return Stats(**self._native.stats())

    def close(self) -> None:
        """Frees all of its tables. Batches stay valid, and scans and sorts under way finish."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Forebay store cannot be pickled. Open one in each process")

    def __repr__(self) -> str:
        stats = self.stats()
        used, limit, disk = map(human_size, (stats.used, stats.limit, stats.disk_bytes))
        return f"<forebay.Store: {used} of {limit} in memory, {disk} on disk>"

    def _repr_html_(self) -> str:
        stats = self.stats()
        sizes = [human_size(it) for it in (stats.limit, stats.used, stats.peak, stats.disk_bytes)]
        return html_table("Forebay store", ["Budget", "In memory", "Peak", "On disk"], [sizes])
