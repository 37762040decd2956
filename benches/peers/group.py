"""Groups lineitem with Forebay at 64 MiB, and with DuckDB at the lowest limit where it finishes.

    python3 benches/peers/group.py LINEITEM [SMALL LARGE]

Each file is TPC-H's lineitem as Parquet. LARGE has ten times the rows of SMALL. Both engines have
one thread, and the times are the best of three, from Parquet to checksums of the result.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

ROOT = Path(__file__).resolve().parents[2]
RUNS = 3
LIMITS_MIB = [16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024]
QUERY = """
    SELECT count(*), sum(xor(l_orderkey, l_partkey) * n), sum(xor(l_orderkey, l_partkey) * quantity)
    FROM (SELECT l_orderkey, l_partkey, count(*) AS n, sum(l_quantity) AS quantity
          FROM read_parquet(?) GROUP BY l_orderkey, l_partkey)
"""

Checksums = tuple[int, int, int]


def build() -> str:
    command = ["cargo", "build", "--release", "--example", "group_lineitem", "-p", "forebay"]
    command.append("--message-format=json-render-diagnostics")
    messages = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    built = (json.loads(line).get("executable") for line in messages.splitlines())
    return str(next(filter(None, built)))


def forebay(program: str, file: str, *options: str) -> dict[str, float]:
    """The best run's report, with its seconds counted from outside the process."""
    reports = []
    for _ in range(RUNS):
        start = time.perf_counter()
        lines = subprocess.check_output([program, file, "--memory", "64MiB", *options], text=True)
        report = {name: int(value) for name, value in map(str.split, lines.splitlines())}
        reports.append(report | {"seconds": time.perf_counter() - start})
    return min(reports, key=lambda report: report["seconds"])


def duck(file: str, mib: int) -> tuple[float, Checksums]:
    """The seconds and the checksums of one run."""
    with tempfile.TemporaryDirectory() as folder:
        config = {"memory_limit": f"{mib}MiB", "threads": 1, "temp_directory": folder}
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            start = time.perf_counter()
            groups, counts, quantities = connection.execute(QUERY, [file]).fetchone()
            return time.perf_counter() - start, (groups, counts, int(quantities * 100))


def duck_at_lowest_limit(file: str) -> tuple[int, float, Checksums]:
    for mib in LIMITS_MIB:
        try:
            return mib, *min(duck(file, mib) for _ in range(RUNS))
        except duckdb.OutOfMemoryException:
            print(f"DuckDB at {mib} MiB: out of memory")
    sys.exit("DuckDB finished at none of the limits")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, count in [("lineitem", None), ("small", "?"), ("large", "?")]:
        parser.add_argument(name, nargs=count)
    files = parser.parse_args()
    if files.small and not files.large:
        parser.error("SMALL needs LARGE")
    program = build()

    ours = forebay(program, files.lineitem)
    mib, seconds, expected = duck_at_lowest_limit(files.lineitem)
    found = (ours["groups"], ours["counts"], ours["quantities"])
    if found != expected:
        sys.exit(f"the results differ: Forebay has {found}, and DuckDB {expected}")
    print(f"DuckDB {duckdb.__version__} at {mib} MiB: {seconds:.2f} s")
    print(f"Forebay at 64 MiB: {ours['seconds']:.2f} s, and the same {ours['groups']:,} groups")
    print(f"{seconds / ours['seconds']:.2f} times DuckDB's speed (target: at least 1)")

    if files.large:
        # Compressed, the smaller file's states could stay in memory.
        small, large = (forebay(program, f, "--no-compress") for f in (files.small, files.large))
        for run in (small, large):
            if not run["spilled"]:
                sys.exit("a file is too small to spill")
            print(
                f"{run['groups']:,} groups uncompressed: {run['seconds']:.2f} s, "
                f"{int(run['spilled']) >> 20} MiB spilled"
            )
        print(f"{large['seconds'] / small['seconds']:.1f} times the time (target: at most 14)")


if __name__ == "__main__":
    main()
