"""Compares Forebay with Parquet and Vortex on tables of logs, JSON, identifiers and nested data.

    python3 benches/peers/text.py FOLDER…

Each folder has Parquet files, as those that text_tables.py writes do. The benchmark `text` of the
root crate measures Forebay and the `parquet` crate. Vortex is its Python package.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import vortex

BUILDS = 3
COLUMNS = [
    "Forebay, kB",
    "Size over Vortex's in memory",
    "Over the least of Parquet and compact Vortex",
    "Scan speed over Parquet's",
    "Build speed over Vortex's",
]


def build_benchmark() -> str:
    manifest = Path(__file__).parents[2] / "Cargo.toml"
    command = ["cargo", "bench", "--no-run", "--bench=text", "--message-format=json"]
    output = subprocess.check_output([*command, f"--manifest-path={manifest}"], text=True)
    programs = (json.loads(line).get("executable") for line in reversed(output.splitlines()))
    return str(next(filter(None, programs)))


def measure_rivals(file: Path, threads: int) -> dict[str, float]:
    table = pq.read_table(file).combine_chunks()
    times = []
    for _ in range(BUILDS):
        # Processor time, so that it makes no difference how many threads Vortex uses.
        start = time.process_time()
        with ThreadPoolExecutor(threads) as pool:
            compressed, *_ = pool.map(
                lambda it: vortex.compress(vortex.array(it)), [table] * threads
            )
        times.append(1000 * (time.process_time() - start) / threads)
    with tempfile.TemporaryDirectory() as folder:
        compact = Path(folder) / "compact.vortex"
        vortex.io.VortexWriteOptions.compact().write(table, str(compact))
        parquet = pa.BufferOutputStream()
        pq.write_table(table, parquet, compression="zstd")
        least_file = min(compact.stat().st_size, parquet.tell())
    return {"memory": compressed.nbytes, "file": least_file, "build_ms": statistics.median(times)}


def figures(ours: dict[str, Any], rivals: dict[str, float]) -> list[float]:
    size, parquet_size = ours["bytes"]
    scan, parquet_scan = ours["scan_ms"]
    return [
        size / 1000,
        size / rivals["memory"],
        size / min(parquet_size, rivals["file"]),
        parquet_scan / scan,
        rivals["build_ms"] / ours["build_ms"][0],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--program", help="the benchmark, if it has been built already")
    parser.add_argument("--threads", type=int, default=1, help="how many do each job at once")
    options = parser.parse_args()
    program = options.program or build_benchmark()
    for folder in options.folders:
        print(f"\n| {folder.name} | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
        ratios = []
        for file in sorted(folder.glob("*.parquet")):
            ours = json.loads(
                subprocess.check_output([program, f"--threads={options.threads}", file])
            )
            kilobytes, *row = figures(ours, measure_rivals(file, options.threads))
            ratios.append(row)
            print(f"| {file.stem} | {kilobytes:,.0f} |", *(f"{it:.2f} |" for it in row), flush=True)
        means = (statistics.geometric_mean(column) for column in zip(*ratios))
        print("| Geometric mean | |", *(f"{it:.2f} |" for it in means))


if __name__ == "__main__":
    main()
