"""Caching, reading, changing, exporting and freeing a table."""

import io
import random
from collections.abc import Iterator
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import forebay
from forebay import Store, col

SAMPLES = Path(__file__).parent / "samples"


def test_the_example_of_the_manual_runs(capsys: pytest.CaptureFixture[str]) -> None:
    page = (Path(__file__).parents[3] / "docs/python.md").read_text()
    for block in page.split("```python")[1:]:
        exec(block.split("```")[0], {})  # noqa: S102
    assert "79.75" in capsys.readouterr().out


def test_a_frame_is_cached_queried_sorted_and_freed(store: Store, orders: pa.Table) -> None:
    frame = pl.DataFrame(orders)
    cached = store.cache(frame)
    cheap = cached.to_polars().filter(pl.col("quantity") < 24).select("price").collect()
    assert cheap.equals(frame.filter(pl.col("quantity") < 24).select("price"))
    assert duckdb.sql("SELECT sum(price) FROM cached").fetchall() == [(frame["price"].sum(),)]
    in_order = pl.concat(batch.to_polars() for batch in store.sort(cached, by="price"))
    assert in_order.equals(frame.sort("price", maintain_order=True))
    cached.free()
    assert cached.is_freed


def test_every_kind_of_source_gives_the_same_rows(store: Store, orders: pa.Table) -> None:
    for source in [
        orders,
        orders.to_reader(1000),
        iter(orders.to_batches(1000)),
        ds.dataset(orders),
        pl.DataFrame(orders),
        pl.DataFrame(orders).lazy(),
        orders.to_pandas(),
        duckdb.connect().from_arrow(orders),
        store.cache(orders),
    ]:
        with store.cache(source) as table:
            assert table.to_pyarrow().cast(orders.schema).equals(orders), type(source)


def test_every_library_reads_a_table_again_and_again(store: Store, orders: pa.Table) -> None:
    table = store.cache(orders)
    for _ in range(2):
        assert pa.table(table).equals(orders)
        assert pl.DataFrame(table).equals(pl.DataFrame(orders))
        assert pd.DataFrame.from_arrow(table).equals(orders.to_pandas())
        assert table.to_pandas().equals(orders.to_pandas())
        joined = duckdb.sql('SELECT count(*) FROM "table" a JOIN "table" b USING (id)')
        assert joined.fetchall() == [(len(orders),)]


def test_a_scan_takes_columns_a_filter_and_a_limit(store: Store, orders: pa.Table) -> None:
    wanted = col("id").between(10, 30) & ~col("note").ends_with("1") | (col("id") == 0)
    scan = store.cache(orders).scan("id", filter=wanted, limit=4)
    assert pa.table(scan).to_pydict() == {"id": [0, 10, 12, 13]}


def test_a_source_larger_than_the_budget_is_cached_and_sorted() -> None:
    def batches() -> Iterator[pa.RecordBatch]:
        noise = random.Random(1)
        for start in range(0, 8000, 100):
            blobs = [noise.randbytes(3000) for _ in range(100)]
            yield pa.record_batch({"id": range(start, start + 100), "blob": blobs})

    with Store(memory="8MiB") as store:
        table = store.cache(batches())
        assert table.size().disk_only_bytes > 8 << 20
        in_order = pa.table(store.sort(table, by="id", descending=True))
        assert in_order.equals(pa.Table.from_batches(batches()).sort_by([("id", "descending")]))
        assert store.stats().peak <= 8 << 20


def test_an_append_adds_all_of_its_rows_or_none(store: Store, orders: pa.Table) -> None:
    table = store.cache(orders)
    table.append(orders.slice(0, 5))
    with pytest.raises(forebay.TypeMismatchError):
        table.append([orders, orders.select(["id"])])
    assert table.to_pyarrow().equals(pa.concat_tables([orders, orders.slice(0, 5)]))


def test_an_export_opens_in_another_store(store: Store, orders: pa.Table, tmp_path: Path) -> None:
    orders = orders.replace_schema_metadata({"from": "a test"})
    store.cache(orders).export(tmp_path / "orders")
    whole = (tmp_path / "orders").read_bytes()
    with Store(memory="8MiB") as other:
        assert other.import_table(tmp_path / "orders").to_pyarrow().equals(orders, True)
        flipped = whole[:-100] + bytes([whole[-100] ^ 1]) + whole[-99:]
        for damaged in [b"", b"PAR1" * 9, whole[:20], whole[:-1], flipped]:
            with pytest.raises(forebay.CorruptError):
                other.import_table(io.BytesIO(damaged))


def test_an_export_of_the_first_release_opens(store: Store) -> None:
    table = store.import_table(SAMPLES / "table.v1.bin")
    expected = [{"id": row, "place": {"city": f"city {row % 3}"}} for row in range(100)]
    assert table.to_pyarrow().to_pylist() == expected


def test_a_ticket_resolves_only_in_its_own_store(store: Store, orders: pa.Table) -> None:
    table = store.cache(orders)
    assert store.resolve(table.ticket()).to_pyarrow().equals(orders)
    with Store(memory="8MiB") as other, pytest.raises(forebay.TicketError):
        other.resolve(table.ticket())


def test_batches_outlive_their_table_and_their_store(orders: pa.Table) -> None:
    with Store(memory="16MiB") as store:
        table = store.cache(orders)
        batches = [batch.to_pyarrow() for batch in table]
    assert table.is_freed
    with pytest.raises(forebay.FreedError):
        table.to_pyarrow()
    del store, table
    assert pa.Table.from_batches(batches).equals(orders)


def test_a_table_is_freed_with_its_last_reference(store: Store, orders: pa.Table) -> None:
    before = store.stats().used
    table = store.cache(orders)
    assert store.stats().used > before
    del table
    assert store.stats().used == before


def test_errors_come_by_kind(store: Store, orders: pa.Table) -> None:
    table = store.cache(orders)
    with pytest.raises(forebay.NotFoundError, match="absent"):
        table.scan("absent")
    with pytest.raises(forebay.TypeMismatchError):
        table.scan(filter=col("id") == "text")
    with pytest.raises(forebay.TypeMismatchError, match="no Arrow stream"):
        store.cache("orders.parquet")
    with pytest.raises(forebay.InvalidInputError):
        Store(memory="lots")
    with pytest.raises(MemoryError):
        store.cache(pa.table({"text": ["x" * (32 << 20)]}))
    with pytest.raises(TypeError, match="no truth value"):
        _ = 1 < col("id") < 5


def test_a_notebook_shows_sizes_and_takes_names_as_text(store: Store) -> None:
    table = store.cache(pa.table({"<script>": [1, 2, 3]}))
    assert "3 rows" in repr(table) and "16.0 MiB" in repr(store)
    assert "&lt;script&gt;" in table._repr_html_() and "<script>" not in table._repr_html_()
    assert "16.0 MiB" in store._repr_html_()


def test_one_librarys_rows_can_follow_anothers(store: Store) -> None:
    rows = {"text": ["a"], "list": [["b"]]}
    sources = [pa.table(rows), pl.DataFrame(rows), pd.DataFrame(rows)]
    for first in sources:
        table = store.cache([first, *sources])
        table.append(duckdb.sql("SELECT 'a' AS text, ['b'] AS list"))
        assert table.to_pyarrow().to_pylist() == [{"text": "a", "list": ["b"]}] * 5


def test_polars_types_keep_their_meaning_or_are_refused(store: Store) -> None:
    def enum(member: str) -> pl.DataFrame:
        return pl.DataFrame({"e": pl.Series([member], dtype=pl.Enum([member])), "none": [None]})

    table = store.cache(enum("a"))
    table.append(enum("a"))
    for source in [enum("q"), pl.DataFrame({"e": [object()]}), pl.Series([{"x": 1}, None])]:
        with pytest.raises(forebay.TypeMismatchError):
            table.append(source)
    assert table.to_polars().collect().equals(pl.concat([enum("a")] * 2))


def test_a_named_index_of_pandas_stays_with_its_rows(store: Store) -> None:
    frame = pd.DataFrame({"a": [3, 1, 2]}, index=pd.RangeIndex(10, 13, name="id"))
    assert pa.table(store.sort(frame, by="a")).to_pandas()["a"].to_dict() == {11: 1, 12: 2, 10: 3}
    unnamed = pa.table(store.sort(frame.rename_axis(None), by="a")).to_pandas()
    assert unnamed["a"].to_dict() == {0: 1, 1: 2, 2: 3}


def test_a_filter_keeps_the_nanoseconds_of_pandas(store: Store) -> None:
    for data_type, value in [
        (pa.timestamp("ns"), pd.Timestamp(-2001)),
        (pa.timestamp("ns", "UTC"), pd.Timestamp(-2001, tz="Europe/Oslo")),
        (pa.duration("ns"), pd.Timedelta(-2001)),
    ]:
        table = store.cache(pa.table({"t": pa.array([-3000, -2001, -2000], data_type)}))
        found = pa.table(table.scan(filter=col("t") == value))["t"]
        assert found.cast(pa.int64()).to_pylist() == [-2001]


def test_a_sort_that_is_read_again_does_not_look_empty(store: Store, orders: pa.Table) -> None:
    in_order = store.sort(orders, by="id")
    assert pa.table(in_order).equals(orders)
    with pytest.raises(forebay.FreedError, match="have been read"):
        pa.table(in_order)
