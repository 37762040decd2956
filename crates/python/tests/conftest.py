from collections.abc import Iterator

import pyarrow as pa
import pytest

import forebay


@pytest.fixture
def store() -> Iterator[forebay.Store]:
    with forebay.Store(memory="16MiB") as store:
        yield store


@pytest.fixture
def orders() -> pa.Table:
    rows = range(100_000)
    return pa.table(
        {
            "id": pa.array(rows),
            "quantity": pa.array(row * 7 % 50 for row in rows),
            "price": pa.array(row * 31 % 1009 / 4 for row in rows),
            "note": pa.array(None if row % 9 == 0 else f"note {row % 1000}" for row in rows),
        }
    )
