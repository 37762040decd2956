"""DuckDB, compressed in memory. It answers `size` and `serve` as the Rust program does."""

import ctypes
import gc
import json
import re
import sys
import time
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

INPUT_ROWS = 1 << 16
SETTLE_SECONDS = 1
Q6 = """
    SELECT sum(l_extendedprice * l_discount) FROM {}
    WHERE l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'
      AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24
"""


def revenue_of_file(file: Path) -> int:
    """Q6's answer straight from Parquet, in units of 0.0001, to check every tool against."""
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        query = connection.execute(Q6.format("read_parquet(?)"), [str(file)])
        return int(query.fetchall()[0][0] * 10_000)


def read(file: str) -> pa.Table:
    batches = pq.ParquetFile(file).iter_batches(INPUT_ROWS, use_threads=False)
    return pa.Table.from_batches(batches)


class Cached:
    def __init__(self, threads: int, schema: pa.Schema) -> None:
        self.connection = duckdb.connect(config={"threads": threads})
        self.connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        if pa.string_view() in schema.types:
            self.connection.execute("SET arrow_output_version = '1.4'")
            self.connection.execute("SET produce_arrow_string_view = true")
        self.connection.execute("ATTACH ':memory:' AS m (COMPRESS)")

    def build(self, table: pa.Table) -> None:
        self.connection.register("input", table)
        self.connection.execute("CREATE TABLE m.t AS FROM input; CHECKPOINT m")
        self.connection.unregister("input")

    def value(self, query: str) -> Any:
        return self.connection.execute(query).fetchall()[0][0]

    def batches(self, rows: int) -> pa.RecordBatchReader:
        return self.connection.sql("FROM m.t").to_arrow_reader(rows)

    def scan(self, rows: int) -> int:
        return sum(batch.num_rows for batch in self.batches(rows))

    def q6(self, _rows: int) -> int:
        return int(self.value(Q6.format("m.t")) * 10_000)


def resident_bytes() -> int:
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    found = re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024


def size(file: str) -> dict[str, int | list[str]]:
    schema = pq.read_schema(file)
    # The first query loads modules and starts thread pools, which are no part of a table.
    Cached(1, schema).build(pa.Table.from_batches([next(pq.ParquetFile(file).iter_batches(1))]))
    cached = Cached(1, schema)
    # Has DuckDB's allocator return free memory at once, as the other tools' is made to.
    cached.connection.execute("SET allocator_flush_threshold = '1B'")
    cached.connection.execute("SET allocator_bulk_deallocation_flush_threshold = '1B'")
    before = resident_bytes()
    cached.build(read(file))
    own = cached.value("SELECT sum(memory_usage_bytes) FROM duckdb_memory()")
    time.sleep(SETTLE_SECONDS)
    resident = max(resident_bytes() - before, 0)

    methods = cached.value(
        "SELECT list(DISTINCT compression) FROM pragma_storage_info('m.t')"
        " WHERE segment_type <> 'VALIDITY'"
    )
    if set(methods) <= {"Uncompressed"}:
        sys.exit(f"DuckDB did not compress {file}")
    # DuckDB has one unit for times of day, and no names for time zones.
    found, expected = cached.batches(INPUT_ROWS).read_all(), read(file)
    for ours, theirs in zip(expected.columns, found.columns, strict=True):
        if not ours.equals(theirs.cast(ours.type) if pa.types.is_temporal(ours.type) else theirs):
            sys.exit(f"DuckDB's rows differ from those of {file}")
    return {"bytes": own, "resident": resident, "compression": sorted(methods)}


def serve(file: str, threads: int) -> None:
    table, cached = read(file), None
    for line in sys.stdin:
        _, step, rows = line.split()
        if step == "build":
            cached = Cached(threads, table.schema)
        start = time.perf_counter()
        answer = getattr(cached, step)(table if step == "build" else int(rows))
        print(json.dumps({"seconds": time.perf_counter() - start, "answer": answer}), flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["size", "duckdb", file]:
            print(json.dumps(size(file)))
        case ["serve", file, threads]:
            serve(file, int(threads))
        case _:
            sys.exit("usage: size duckdb FILE | serve FILE THREADS")
