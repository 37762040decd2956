"""Measures Forebay beside Arrow, Parquet, Vortex, DuckDB and foyer. README.md has the method.

    python3 benches/peers/run.py DATA

Prints Markdown, and writes results.json and chart.svg to the output folder.
"""

import argparse
import importlib.metadata
import json
import os
import subprocess
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import chart
import duck
import pyarrow.parquet as pq
import tables

import report

Program = Sequence[str | Path]
# The step, the tool, its variant and the rows of a batch.
Case = tuple[str, str, str, int]

HERE = Path(__file__).resolve().parent
# PyArrow's own allocator keeps the input's pages, which would count as DuckDB's.
DUCKDB: Program = ["env", "ARROW_DEFAULT_MEMORY_POOL=system", sys.executable, HERE / "duck.py"]
PARTS = ["sizes", "speeds", "rescan", "hits", "spill"]
RESCAN_MIB = 160
# Nothing in them is timed, and most of a small table's process is a wait for its memory to settle.
SIZES_AT_ONCE = 4

# Each tool's variants, and the batch sizes that each is tried with. Forebay has only its defaults.
SMALL, LARGE, HUGE, UNSLICED = 1 << 13, 1 << 16, 1 << 19, 1 << 30
VARIANTS: dict[str, dict[str, list[int]]] = {
    "forebay": {"forebay": [SMALL]},
    "arrow": {"arrow": [SMALL, LARGE]},
    "parquet": {"parquet": [SMALL, LARGE]},
    # Small slices of whole columns decode many times slower.
    "vortex": {"vortex-chunks": [SMALL, LARGE], "vortex-whole": [HUGE, UNSLICED]},
    "duckdb": {"duckdb": [SMALL, LARGE]},
    "foyer": {},
}
# The tables that can be named, with their sets. Only these are timed.
NAMED = {"lineitem": "sf1", "orders": "sf1", "flights": "nycflights13", "weather": "nycflights13"}


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def build() -> Program:
    command = ["cargo", "build", "--release", "--bin", "peers"]
    command.append("--message-format=json-render-diagnostics")
    messages = subprocess.run(command, cwd=HERE, check=True, stdout=subprocess.PIPE).stdout
    built = (json.loads(line).get("executable") for line in messages.splitlines())
    return [next(filter(None, built))]


def versions() -> dict[str, str]:
    locked = tomllib.loads((HERE / "Cargo.lock").read_text())["package"]
    crates = ["forebay", "arrow-array", "parquet", "vortex", "foyer"]
    found = {crate["name"]: crate["version"] for crate in locked if crate["name"] in crates}
    return found | {"duckdb": importlib.metadata.version("duckdb")}


def ask(program: Program, *arguments: str | Path | int) -> Any:
    """The answer is the last line, since foyer prints one of its own."""
    return json.loads(subprocess.check_output([*program, *map(str, arguments)]).splitlines()[-1])


def files(data: Path, name: str) -> list[Path]:
    """The Parquet file of a named table, or those of a set."""
    if name in NAMED:
        return [tables.folder_of(data, NAMED[name]) / f"{name}.parquet"]
    return sorted(tables.folder_of(data, name).glob("*.parquet"))


def variants(options: argparse.Namespace) -> list[tuple[str, str, list[int]]]:
    return [(tool, *variant) for tool in options.tools for variant in VARIANTS[tool].items()]


def sizes(rust: Program, options: argparse.Namespace) -> list[report.Size]:
    def measure(name: str, file: Path, tool: str, variant: str) -> report.Size:
        found = ask(DUCKDB if tool == "duckdb" else rust, "size", variant, file)
        note(f"Size of {file.stem} in {variant}")
        labels = {"set": name, "table": file.stem, "tool": tool, "variant": variant}
        return cast(report.Size, labels | found)

    cases = [
        (name, file, tool, variant)
        for name in options.tables
        for file in files(options.data, name)
        for tool, variant, _ in variants(options)
    ]
    with ThreadPoolExecutor(SIZES_AT_ONCE) as pool:
        return list(pool.map(lambda case: measure(*case), cases))


class Worker(subprocess.Popen[str]):
    """A process that holds one file's batches, and may use only `threads` cores."""

    def __init__(self, program: Program, file: Path, threads: int) -> None:
        cores = sorted(os.sched_getaffinity(0))[:threads]
        super().__init__(
            [*program, "serve", file, str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )

    def seconds(self, variant: str, step: str, rows: int, expected: int | None) -> float:
        assert self.stdout is not None
        print(variant, step, rows, file=self.stdin, flush=True)
        reply = json.loads(self.stdout.readline() or sys.exit(f"{variant} failed to {step}"))
        if reply["answer"] != expected:
            sys.exit(f"{variant} answered {reply['answer']} to {step}, and not {expected}")
        return float(reply["seconds"])


def speeds(rust: Program, options: argparse.Namespace) -> Iterator[report.Speed]:
    for name in filter(NAMED.__contains__, options.tables):
        [file] = files(options.data, name)
        answers = {"build": None, "scan": pq.read_metadata(file).num_rows}
        if name == "lineitem":
            answers["q6"] = duck.revenue_of_file(file)
        for threads in options.threads:
            note(f"Speeds on {name}, threads: {threads}")
            for case, seconds in take_turns(rust, file, threads, answers, options).items():
                step, tool, variant, rows = case
                yield {
                    "table": name,
                    "threads": threads,
                    "step": step,
                    "tool": tool,
                    "variant": variant,
                    "batch_rows": rows,
                    "seconds": seconds,
                }


def take_turns(
    rust: Program,
    file: Path,
    threads: int,
    answers: dict[str, int | None],
    options: argparse.Namespace,
) -> dict[Case, list[float]]:
    """Every repeat times each tool once, so that a machine that drifts slows them all alike."""
    times: dict[Case, list[float]] = defaultdict(list)
    with ExitStack() as stack:
        workers = {}
        for is_duckdb in {tool == "duckdb" for tool, _, _ in variants(options)}:
            worker = Worker(DUCKDB if is_duckdb else rust, file, threads)
            workers[is_duckdb] = stack.enter_context(worker)
        for step, expected in answers.items():
            # Q6 takes milliseconds, so it is noisier and cheap to repeat.
            for _ in range(options.repeats * (3 if step == "q6" else 1)):
                for tool, variant, batch_sizes in variants(options):
                    for rows in [0] if step == "build" else batch_sizes:
                        seconds = workers[tool == "duckdb"].seconds(variant, step, rows, expected)
                        times[step, tool, variant, rows].append(seconds)
    return times


def rescan(rust: Program, options: argparse.Namespace) -> Iterator[report.Rescan]:
    if "lineitem" in options.tables:
        yield ask(rust, "rescan", *files(options.data, "lineitem"), RESCAN_MIB)


def hits(rust: Program, _options: argparse.Namespace) -> list[report.Trace]:
    note("Hit rates")
    return cast(list[report.Trace], ask(rust, "hits"))


def spill(rust: Program, options: argparse.Namespace) -> Iterator[report.Spill]:
    note("Spill")
    for _ in range(options.repeats):
        for tool in filter({"forebay", "foyer"}.__contains__, options.tools):
            yield {"tool": tool} | ask(rust, "spill", tool)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder for the tables; missing sets are written")
    choices = {"parts": PARTS, "tables": [*NAMED, "real", "held-out"], "tools": list(VARIANTS)}
    for name, values in choices.items():
        parser.add_argument(f"--{name}", nargs="+", choices=values, default=values)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--columns", action="store_true", help="print each column's bytes too")
    parser.add_argument("--output", type=Path, help="the default is DATA/results")
    options = parser.parse_args()
    if min(options.repeats, *options.threads) < 1:
        parser.error("repeats and threads must be at least 1")
    if "speeds" in options.parts and max(options.threads) > len(os.sched_getaffinity(0)):
        parser.error("there are fewer cores than threads")
    options.output = options.output or options.data / "results"
    return options


def main() -> None:
    options = parse()
    rust = build()
    options.output.mkdir(parents=True, exist_ok=True)
    found: dict[str, object] = {"versions": versions()}
    for part in [sizes, speeds, rescan, hits, spill]:
        if part.__name__ in options.parts:
            found[part.__name__] = list(part(rust, options))
            (options.output / "results.json").write_text(json.dumps(found, indent=1))
    results = cast(report.Results, found)
    print(report.markdown(results, options.columns))
    chart.draw(results, options.output / "chart.svg")
    note(f"The results are in {options.output}")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"failed: {' '.join(map(str, error.cmd))}")
