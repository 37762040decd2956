"""Runs queries through the `sql` example under a memory limit, and checks every result.

    python3 crates/datafusion/benches/limits.py DATA --memory 128MiB
    python3 crates/datafusion/benches/limits.py DATA --memory 64MiB --sets sort
    python3 crates/datafusion/benches/limits.py DATA --memory 1GiB --sets tpch --together

DATA holds the output of `tpchgen-cli parquet`. Each query has a process of its own, which first
caches the tables that it uses; with --together they share one. Results are compared with DuckDB's,
and at scale factor 1 those of TPC-H also with the official answers. Needs the packages in
benches/peers/requirements.txt.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

Command = Sequence[str | Path]
Row = Sequence[Any]
# Seconds, and peak resident MiB.
Cost = tuple[float, float]
Results = Iterator[tuple[str, pa.Table, Cost]]

LARGE = {
    "self-join": """SELECT count(*), sum(a.l_quantity), max(b.l_comment), min(a.l_comment)
        FROM lineitem a JOIN lineitem b ON a.l_orderkey = b.l_orderkey AND a.l_linenumber < b.l_linenumber""",
    "full join": """SELECT count(*), count(a.l_comment), count(b.l_shipdate) FROM lineitem a
        FULL JOIN lineitem b ON a.l_orderkey = b.l_orderkey + 1 AND a.l_linenumber = b.l_linenumber""",
    "left join": """SELECT count(*), count(l_partkey), max(o_comment) FROM orders
        LEFT JOIN lineitem ON o_orderkey = l_orderkey AND l_quantity > 10""",
    "not in": """SELECT count(*), max(l_comment) FROM lineitem
        WHERE nullif(l_orderkey, 7) NOT IN (SELECT nullif(l_orderkey, 0) FROM lineitem WHERE l_quantity > 45)""",
    "rank": """SELECT sum(place * l_linenumber) FROM (SELECT l_linenumber,
        rank() OVER (PARTITION BY l_suppkey ORDER BY l_comment) AS place FROM lineitem)""",
    "window totals": """SELECT sum(part), sum(whole), max(l_comment) FROM (SELECT l_comment,
        sum(l_quantity) OVER (PARTITION BY l_partkey) AS part, count(*) OVER () AS whole FROM lineitem)""",
    "distinct rows": """SELECT count(*), max(l_comment), sum(l_tax)
        FROM (SELECT DISTINCT l_comment, l_partkey, l_shipdate, l_tax FROM lineitem)""",
    "distinct all": "SELECT DISTINCT * FROM lineitem",
    "top-k": "SELECT l_comment FROM lineitem ORDER BY 1 LIMIT 100",
    "rollup": "SELECT l_returnflag, count(DISTINCT l_comment) FROM lineitem GROUP BY ROLLUP (l_returnflag)",
    "ntile": "SELECT sum(tile * o_custkey) FROM (SELECT *, ntile(10) OVER (ORDER BY o_orderkey DESC) tile FROM orders)",
    "percent rank": "SELECT avg(share) FROM (SELECT percent_rank() OVER (ORDER BY l_extendedprice) AS share FROM lineitem)",
    "median": "SELECT l_suppkey, median(l_extendedprice::DOUBLE) FROM lineitem GROUP BY l_suppkey",
    "distinct counts": "SELECT count(*), count(DISTINCT l_comment), count(DISTINCT l_orderkey) FROM lineitem",
}
SORT = {"sort": "SELECT * FROM lineitem ORDER BY l_comment"}


def cargo(*arguments: str) -> str:
    manifest = Path(__file__).parents[1] / "Cargo.toml"
    command: Command = [
        "cargo",
        arguments[0],
        "--quiet",
        "--manifest-path",
        manifest,
        *arguments[1:],
    ]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def build_example() -> str:
    lines = cargo("build", "--release", "--example", "sql", "--message-format", "json").splitlines()
    return str(next(filter(None, (json.loads(line).get("executable") for line in reversed(lines)))))


def measure(command: Command, folder: Path) -> Cost:
    """A child's own count would start from this process's size."""
    start, report = time.monotonic(), folder / "time"
    subprocess.run(
        ["/usr/bin/time", "-f", "%M", "-o", report, *command], check=True, stdout=subprocess.DEVNULL
    )
    return time.monotonic() - start, int(report.read_text()) / 1024


def same(found: Any, wanted: Any, tolerance: float) -> bool:
    try:
        return math.isclose(float(found), float(wanted), rel_tol=1e-9, abs_tol=tolerance)
    except (TypeError, ValueError):
        return str(found).strip() == str(wanted).strip()


def rows_of(table: pa.Table) -> list[Row]:
    return list(zip(*(column.to_pylist() for column in table.columns)))


def agree(found: Sequence[Row], wanted: Sequence[Row], tolerance: float) -> bool:
    return len(found) == len(wanted) and all(
        same(a, b, tolerance) for pair in zip(found, wanted) for a, b in zip(*pair, strict=True)
    )


def agrees_with_duckdb(found: pa.Table, sql: str, database: duckdb.DuckDBPyConnection) -> bool:
    if found.num_rows < 1_000_000:
        # Rows that tie may come in any order. DataFusion rounds a decimal quotient to six places.
        def by_exact_columns(rows: Sequence[Row]) -> list[Row]:
            return sorted(
                rows, key=lambda row: [str(it) for it in row if isinstance(it, (str, int))]
            )

        wanted = database.execute(sql).fetchall()
        return agree(by_exact_columns(rows_of(found)), by_exact_columns(wanted), 1e-5)
    database.register("found", found)
    digest = "SELECT count(*), sum(hash(t)) FROM ({}) t"
    digests = [database.execute(digest.format(rows)).fetchall() for rows in ("FROM found", sql)]
    if "ORDER BY l_comment" in sql:
        keys = found["l_comment"].cast(pa.large_string())
        digests.append(digests[0] if pc.all(pc.less_equal(keys[:-1], keys[1:])).as_py() else None)
    return all(digest == digests[0] for digest in digests)


def is_official(table: pa.Table, answer: str, name: str) -> bool:
    found = rows_of(table)
    wanted = [line.split("|") for line in answer.strip().splitlines()[1:]]
    if name == "Q11":  # The tpchgen crate's copy lacks the last two digits of each key.
        found = [(key // 100, value) for key, value in found]
    return agree(found, wanted, 0.05 if name == "Q17" else 0.01)  # Q17's own answer is 0.03 off.


def run_apart(command: Command, queries: dict[str, str], folder: Path) -> Results:
    for name, sql in queries.items():
        output = folder / "result.arrows"
        cost = measure([*command, "--output", output, sql], folder)
        yield name, pa.ipc.open_stream(pa.memory_map(os.fspath(output))).read_all(), cost


def run_together(command: Command, queries: dict[str, str], folder: Path) -> Results:
    """The cost given for each query is that of all."""
    files = {name: folder / f"{number}.parquet" for number, name in enumerate(queries)}
    quoted = {name: os.fspath(file).replace("'", "''") for name, file in files.items()}
    cost = measure(
        [*command, ";".join(f"COPY ({queries[name]}) TO '{quoted[name]}'" for name in queries)],
        folder,
    )
    return ((name, pq.read_table(file), cost) for name, file in files.items())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--memory", default="128MiB")
    parser.add_argument(
        "--sets", nargs="+", default=["tpch", "large", "sort"], choices=["tpch", "large", "sort"]
    )
    parser.add_argument("--only", nargs="+", help="names of queries")
    parser.add_argument("--together", action="store_true")
    options = parser.parse_args()

    example, database = build_example(), duckdb.connect()
    for file in options.data.glob("*.parquet"):
        database.read_parquet(os.fspath(file)).create_view(file.stem)
    scale = database.execute("SELECT count(*) FROM supplier").fetchall()[0][0] / 10_000
    sets = {"large": LARGE, "sort": SORT, "tpch": {}}
    answers: dict[str, str] = {}
    if "tpch" in options.sets:
        for number, (sql, answer) in enumerate(
            json.loads(cargo("bench", "--bench", "tpch", "--", "--queries")), 1
        ):
            sets["tpch"][f"Q{number}"] = sql.replace("* 0.0001", f"* {0.0001 / scale:.12f}")
            answers[f"Q{number}"] = answer if scale == 1 else ""

    queries = {name: sql for chosen in options.sets for name, sql in sets[chosen].items()}
    queries = {name: queries[name] for name in options.only or queries}
    command = [example, "--data", options.data, "--memory", options.memory, "--cache"]
    run, wrong = run_together if options.together else run_apart, 0
    print("| Query | Result | Seconds | Peak resident MiB |\n|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, found, (seconds, resident) in run(command, queries, Path(folder)):
            right = agrees_with_duckdb(found, queries[name], database)
            right = right and (not answers.get(name) or is_official(found, answers[name], name))
            wrong += not right
            print(
                f"| {name} | {'right' if right else 'WRONG'} | {seconds:.1f} | {resident:.0f} |",
                flush=True,
            )
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
