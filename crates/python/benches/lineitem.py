"""Measures the Python package on TPC-H lineitem, beside Polars, DuckDB and pyarrow.

    python3 crates/python/benches/lineitem.py lineitem.parquet [--rust PROGRAM]

PROGRAM is the library's benchmark `text`, as `cargo bench --bench text --no-run` builds it.
Each figure of memory has a fresh process. Those of speed take turns, and are the median of seven.
"""

import argparse
import datetime as dt
import gc
import json
import multiprocessing
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sized
from decimal import Decimal
from functools import partial
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import forebay

TURNS = 7
Q1 = """
SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
    sum(l_extendedprice * (1 - l_discount)), sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
    avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
FROM {} WHERE l_shipdate <= DATE '1998-09-02' GROUP BY ALL ORDER BY 1, 2"""
Q6 = """
SELECT sum(l_extendedprice * l_discount) FROM {}
WHERE l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'
    AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24"""


def polars_q1(lineitem: pl.LazyFrame) -> object:
    price, discount = pl.col("l_extendedprice"), pl.col("l_discount")
    totals = (
        lineitem.filter(pl.col("l_shipdate") <= dt.date(1998, 9, 2))
        .group_by("l_returnflag", "l_linestatus")
        .agg(
            pl.col("l_quantity", "l_extendedprice").sum(),
            (price * (1 - discount)).sum().alias("discounted"),
            (price * (1 - discount) * (1 + pl.col("l_tax"))).sum().alias("charged"),
            pl.col("l_quantity", "l_extendedprice", "l_discount")
            .mean()
            .round(4)
            .name.suffix("_mean"),
            pl.len(),
        )
    )
    return totals.sort("l_returnflag", "l_linestatus").collect().rows()


def polars_q6(lineitem: pl.LazyFrame) -> object:
    wanted = lineitem.filter(
        pl.col("l_shipdate").is_between(dt.date(1994, 1, 1), dt.date(1995, 1, 1), closed="left"),
        pl.col("l_discount").is_between(Decimal("0.05"), Decimal("0.07")),
        pl.col("l_quantity") < 24,
    )
    return wanted.select((pl.col("l_extendedprice") * pl.col("l_discount")).sum()).collect().item()


def resident_mib(field: str = "VmRSS") -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def batches_of(path: Path) -> Iterator[pa.RecordBatch]:
    yield from pq.ParquetFile(path, pre_buffer=False).iter_batches(8192, use_threads=False)


def held_mib(tool: str, path: Path) -> float:
    before = resident_mib()
    held: Sized
    if tool == "Forebay":
        held = table = forebay.Store(memory="1GiB").cache(batches_of(path))
        assert table.size().disk_only_bytes == 0
    else:
        held = pl.read_parquet(path) if tool == "Polars" else pq.read_table(path)
    gc.collect()
    pa.default_memory_pool().release_unused()
    # Polars' allocator gives its free pages back after a second.
    time.sleep(2)
    assert len(held) > 0
    return resident_mib() - before


def sort_peak_mib(path: Path) -> float:
    before = resident_mib()
    store = forebay.Store(memory="64MiB")
    table = store.cache(batches_of(path))
    assert sum(map(len, store.sort(table, by="l_comment"))) == len(table)
    return resident_mib("VmHWM") - before


def in_new_process(measure: Callable[..., float], *arguments: object) -> float:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, arguments)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(name: str, on_file: Callable[[], object], cached: Callable[[], object]) -> None:
    assert on_file() == cached(), name
    turns = [(seconds(on_file), seconds(cached)) for _ in range(TURNS)]
    theirs, ours = (statistics.median(times) for times in zip(*turns))
    print(
        f"{name}: {ours * 1e3:.0f} ms cached, {theirs * 1e3:.0f} on the file: {theirs / ours:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lineitem", type=Path)
    parser.add_argument("--rust", help="the benchmark that times the same scan in Rust")
    options = parser.parse_args()
    path = options.lineitem

    for tool in ("Forebay", "Polars", "pyarrow"):
        print(f"Held by {tool}: {in_new_process(held_mib, tool, path):.0f} MiB")
    print(f"Cached and sorted in 64 MiB: a peak of {in_new_process(sort_peak_mib, path):.0f} MiB")

    table = forebay.Store(memory="1GiB").cache(batches_of(path))
    database = duckdb.connect()
    database.register("cached", table)
    database.read_parquet(str(path)).create_view("on_file")

    def ask_duckdb(sql: str) -> object:
        return database.sql(sql).fetchall()

    for name, sql, query in [("Q1", Q1, polars_q1), ("Q6", Q6, polars_q6)]:
        on_file, cached = (partial(ask_duckdb, sql.format(it)) for it in ("on_file", "cached"))
        compare(f"{name} from DuckDB", on_file, cached)
        frames = pl.scan_parquet(path), table.to_polars()
        compare(f"{name} from Polars", partial(query, frames[0]), partial(query, frames[1]))

    def scan() -> None:
        assert sum(map(len, table)) == len(table)

    ours = statistics.median(seconds(scan) for _ in range(TURNS)) * 1e3
    print(f"A full scan: {ours:.0f} ms")
    if options.rust:
        rust = json.loads(subprocess.check_output([options.rust, path]))["scan_ms"][0]
        print(f"The same in Rust: {rust:.0f} ms: {rust / ours:.2f}")


if __name__ == "__main__":
    main()
