"""Gives DuckDB the work of the `at_once` benchmark, on the Parquet files, at the same limit.

    python3 crates/datafusion/benches/duckdb_at_once.py --data DIR --memory 192MiB --at-once 12

The options are those of `at_once`. DataFusion's `SET` statements are left out. Needs the packages
in benches/peers/requirements.txt.
"""

import argparse
import json
import os
import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
from limits import cargo

THREADS = 2
BATCH_ROWS = 8192


def statements_in(folder: Path | None) -> list[str]:
    if folder is None:
        return [sql for sql, _ in json.loads(cargo("bench", "--bench", "tpch", "--", "--queries"))]
    texts = (file.read_text() for file in sorted(folder.glob("*.sql")))
    statements = (part.strip() for text in texts for part in text.split(";"))
    return [sql for sql in statements if sql and not sql.startswith("SET datafusion.")]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--queries", type=Path)
    parser.add_argument("--memory", required=True)
    parser.add_argument("--at-once", type=int, default=1)
    options = parser.parse_args()
    statements = statements_in(options.queries)

    with tempfile.TemporaryDirectory() as spill_folder:
        database = duckdb.connect(
            config={
                "threads": THREADS,
                "memory_limit": options.memory,
                "temp_directory": spill_folder,
            }
        )
        for file in options.data.glob("*.parquet"):
            database.read_parquet(os.fspath(file)).create_view(file.stem)

        def runs_out_of_memory(sql: str) -> bool:
            try:
                with database.cursor() as connection:
                    connection.execute(sql)
                    while connection.fetchmany(BATCH_ROWS):
                        pass
            except duckdb.OutOfMemoryException:
                return True
            return False

        start, processor_start = time.monotonic(), time.process_time()
        with ThreadPoolExecutor(options.at_once) as pool:
            failures = sum(pool.map(runs_out_of_memory, statements))
        seconds = time.monotonic() - start
        processor_seconds = time.process_time() - processor_start
        database.close()
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(
        f"{options.at_once} at a time: {failures} of {len(statements)} fail, {seconds:.1f} s,",
        f"{processor_seconds:.1f} s of processor time, {resident} MiB resident with Python",
    )


if __name__ == "__main__":
    main()
