"""A compact cache and a sorter for Arrow data, under one hard memory budget.

    store = forebay.Store(memory="256MiB")
    orders = store.cache(frame)  # from pyarrow, Polars, pandas or DuckDB
    orders.to_polars().filter(pl.col("quantity") < 24).select("price").collect()
    duckdb.sql("SELECT sum(price) FROM orders")
    for batch in store.sort(orders, by="price"): ...
    orders.free()

What does not fit in the budget goes to temporary files, and is read back when it is needed.
"""

from forebay._batches import Batch, Batches, Scan
from forebay._filters import Column, Filter, col
from forebay._native import VERSION as __version__
from forebay._store import Stats, Store
from forebay._table import ColumnSize, Size, Table
from forebay.errors import (
    CorruptError,
    DiskFullError,
    Error,
    ForkError,
    FreedError,
    InvalidInputError,
    IoError,
    NotFoundError,
    OutOfMemoryError,
    SourceError,
    TicketError,
    TooLargeError,
    TypeMismatchError,
)

__all__ = [
    "Batch",
    "Batches",
    "Column",
    "ColumnSize",
    "CorruptError",
    "DiskFullError",
    "Error",
    "Filter",
    "ForkError",
    "FreedError",
    "InvalidInputError",
    "IoError",
    "NotFoundError",
    "OutOfMemoryError",
    "Scan",
    "Size",
    "SourceError",
    "Stats",
    "Store",
    "Table",
    "TicketError",
    "TooLargeError",
    "TypeMismatchError",
    "__version__",
    "col",
]
