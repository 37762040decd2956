"""Measures `forebay sort` on TPC-H lineitem, by l_comment, against DuckDB.

    cargo build --release -p forebay-cli
    python3 benches/peers/sort.py LINEITEM [--scaling SMALL LARGE]

Needs Linux, and the duckdb and pyarrow packages. Each sort is a process of its own that reads
Parquet and writes an Arrow stream. Neither flushes that to the disk.
Both use every core that this script may.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

THREADS = len(os.sched_getaffinity(0))

DUCKDB = """
import duckdb, pyarrow as pa, sys, time
source, output, threads = sys.argv[1:]
start = time.perf_counter()
settings = dict(memory_limit="256MiB", threads=threads, temp_directory=output + ".tmp")
connection = duckdb.connect(config=settings)
connection.execute("SET enable_progress_bar = false")
rows = connection.read_parquet(source).order("l_comment")
batches = pa.RecordBatchReader.from_stream(rows)
with pa.OSFile(output, "wb") as file:
    with pa.ipc.new_stream(file, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
print(time.perf_counter() - start)
"""

# Arrow's sort is stable. It has no kernels for views, so strings are cast first.
CHECK = """
import pyarrow as pa, pyarrow.compute as pc, pyarrow.parquet as pq, sys
def plain(column):
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column
source, found = pq.ParquetFile(sys.argv[1]), pa.ipc.open_stream(pa.memory_map(sys.argv[2])).read_all()
assert found.schema == source.schema_arrow
order = pc.sort_indices(plain(source.read(["l_comment"])[0]).combine_chunks())
for name in found.column_names:
    assert plain(source.read([name])[0]).take(order).equals(plain(found[name])), name
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    resident_mib: float
    printed: str


def measure(label: str, command: Sequence[str | Path]) -> Run:
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert child.stdout is not None
    printed = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{label} failed")
    cpu = usage.ru_utime + usage.ru_stime
    return Run(time.perf_counter() - start, cpu, usage.ru_maxrss / 1024, printed)


def show(label: str, run: Run) -> Run:
    print(
        f"{label:<28} {run.seconds:6.2f} s {run.cpu_seconds:6.2f} CPU s"
        f" {run.resident_mib:6.0f} MiB resident",
        flush=True,
    )
    return run


def judge(what: str, figure: float, target: str, met: bool) -> None:
    print(f"{what}: {figure:.2f} (target: {target}) {'met' if met else 'MISSED'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lineitem", type=Path)
    parser.add_argument(
        "--scaling",
        nargs=2,
        type=Path,
        metavar=("SMALL", "LARGE"),
        help="two more lineitem files, the second with ten times the rows of the first",
    )
    default = Path(__file__).resolve().parents[2] / "target/release/forebay"
    parser.add_argument("--forebay", type=Path, default=default, help="the command to measure")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "sorted.arrows"

        def ours(
            mib: int,
            source: Path = arguments.lineitem,
            name: str = "Forebay",
            flags: Sequence[str] = (),
        ) -> Run:
            output.unlink(missing_ok=True)
            label = f"{name}, {mib} MiB"
            options: list[str | Path] = [
                "--by",
                "l_comment",
                "--memory",
                f"{mib}MiB",
                "--output",
                output,
                *flags,
            ]
            return show(label, measure(label, [arguments.forebay, "sort", source, *options]))

        ours(64, name="With LZ4", flags=["--compress"])
        runs = {mib: ours(mib) for mib in (4096, 256, 128, 64, 32)}
        measure("The check", [sys.executable, "-c", CHECK, arguments.lineitem, output])
        print("At 32 MiB, every column equals that of a stable sort in memory.")

        output.unlink()
        command = [sys.executable, "-c", DUCKDB, arguments.lineitem, output, str(THREADS)]
        duckdb = measure("DuckDB", command)
        # Its own clock leaves out the start of Python.
        duckdb = show("DuckDB, 256 MiB", duckdb._replace(seconds=float(duckdb.printed)))
        if arguments.scaling:
            small = ours(64, arguments.scaling[0], "Few rows")
            large = ours(64, arguments.scaling[1], "Ten times as many")

    over = max(run.resident_mib - mib for mib, run in runs.items())
    judge("Most MiB resident beyond the budget", over, "at most 48", over <= 48)
    ratio = duckdb.seconds / runs[256].seconds
    judge(f"Speed over DuckDB's, {THREADS} threads", ratio, "at least 1.25", ratio >= 1.25)
    ratio = runs[4096].seconds / runs[64].seconds
    judge("Speed at 64 MiB over that with room for all", ratio, "at least 0.5", ratio >= 0.5)
    if arguments.scaling:
        ratio = large.seconds / small.seconds
        judge("Time for ten times the rows", ratio, "at most 14", ratio <= 14)


if __name__ == "__main__":
    main()
