"""Turns results into Markdown tables. A rival is shown at the best of its variants."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from statistics import geometric_mean, median
from typing import Literal, NotRequired, TypedDict, TypeVar

NAMES = {
    "forebay": "Forebay",
    "arrow": "Arrow",
    "parquet": "Parquet, zstd",
    "vortex": "Vortex",
    "duckdb": "DuckDB",
    "foyer": "foyer",
}
STEPS = {"build": "Build", "scan": "Scan", "q6": "Q6"}
SETS = ["real", "held-out"]

MOST_MB = {"lineitem": 120, "orders": 31, "flights": 4.8, "weather": 0.26}
MOST_SHARE_OF_VORTEX = 0.9
LEAST_SPEEDUP = {
    ("build", "vortex"): 1.25,
    ("scan", "vortex"): 1.5,
    ("q6", "duckdb"): 1.25,
    ("q6", "arrow"): 3,
}
LEAST_SHARE_OF_OPTIMUM = {"loop": 0.95, "skewed": 0.88, "shifting": 0.88}

Key = TypeVar("Key")
Record = TypeVar("Record", "Size", "Speed")
Measure = Literal["bytes", "resident"]
# A figure for each tool.
Row = dict[str, float]

MEASURES: dict[Measure, str] = {"bytes": "MB by each tool's own count", "resident": "Resident MB"}
SPILL_STEPS: list[Literal["write", "read"]] = ["write", "read"]


class Size(TypedDict):
    set: str
    table: str
    tool: str
    variant: str
    bytes: int
    resident: int
    columns: NotRequired[list[tuple[str, int]]]
    compression: NotRequired[list[str]]


class Speed(TypedDict):
    table: str
    threads: int
    step: str
    tool: str
    variant: str
    batch_rows: int
    seconds: list[float]


class Rescan(TypedDict):
    budget_mib: int
    bytes: int
    disk_bytes_read: list[int]


class Trace(TypedDict):
    trace: str
    chunks: int
    room: int
    reads: int
    optimum: int
    hits: list[tuple[str, int]]


class Spill(TypedDict):
    tool: str
    bytes: int
    write: float
    read: float


class Results(TypedDict):
    """What results.json holds. Its pairs are lists of two."""

    versions: dict[str, str]
    sizes: NotRequired[list[Size]]
    speeds: NotRequired[list[Speed]]
    rescan: NotRequired[list[Rescan]]
    hits: NotRequired[list[Trace]]
    spill: NotRequired[list[Spill]]


def least(
    records: Iterable[Record], key: Callable[[Record], Key], value: Callable[[Record], float]
) -> dict[Key, Row]:
    """For each key, the least value of each tool."""
    found: dict[Key, Row] = defaultdict(dict)
    for record in records:
        row, tool = found[key(record)], record["tool"]
        row[tool] = min(value(record), row.get(tool, float("inf")))
    return dict(found)


def megabytes(results: Results, measure: Measure = "bytes") -> dict[tuple[str, str], Row]:
    return least(
        results.get("sizes", []),
        lambda size: (size["set"], size["table"]),
        lambda size: size[measure] / 1e6,
    )


def milliseconds(results: Results) -> dict[tuple[str, str, int], Row]:
    """Arrow is what the others build from and decode to, so only its Q6 is a measurement."""
    timed = [s for s in results.get("speeds", []) if s["tool"] != "arrow" or s["step"] == "q6"]
    return least(
        timed,
        lambda speed: (speed["table"], speed["step"], speed["threads"]),
        lambda speed: median(speed["seconds"]) * 1e3,
    )


def shares_of_optimum(trace: Trace) -> dict[str, float]:
    return {policy: hits / trace["optimum"] for policy, hits in trace["hits"]}


def figure(value: float | None) -> str:
    """Three significant digits, or the whole number."""
    return "" if value is None else f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def table(title: str, header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def ratio(row: Row, above: str, below: str) -> float | None:
    return row[above] / row[below] if row.get(above) and row.get(below) else None


def by_tool(title: str, label: str, rows: dict[str, Row], last: tuple[str, str, str]) -> str:
    """A column for each tool, and a last one of (heading, numerator, denominator)."""
    tools = [tool for tool in NAMES if any(tool in row for row in rows.values())]
    heading, *pair = last
    lines = [
        [name, *(figure(row.get(tool)) for tool in tools), figure(ratio(row, *pair))]
        for name, row in rows.items()
    ]
    return table(title, [label, *(NAMES[tool] for tool in tools), heading], lines)


def size_tables(results: Results) -> Iterator[str]:
    last = ("Forebay / Vortex", "forebay", "vortex")
    for measure, words in MEASURES.items():
        groups: dict[str, dict[str, Row]] = defaultdict(dict)
        for (group, name), row in megabytes(results, measure).items():
            groups[f"{words}: the {group} set" if group in SETS else words][name] = row
        for title, rows in groups.items():
            yield by_tool(title, "Table", rows, last)


def column_tables(results: Results) -> Iterator[str]:
    by_table: dict[str, dict[str, list[tuple[str, int]]]] = defaultdict(dict)
    for size in results.get("sizes", []):
        if "columns" in size:
            by_table[size["table"]][size["variant"]] = size["columns"]
    for name, variants in by_table.items():
        rows = [[row[0][0], *(f"{n:,}" for _, n in row)] for row in zip(*variants.values())]
        yield table(f"Bytes of each column: {name}", ["Column", *variants], rows)


def speed_tables(results: Results) -> Iterator[str]:
    by_table: dict[str, dict[str, Row]] = defaultdict(dict)
    for (name, step, threads), row in milliseconds(results).items():
        by_table[name][f"{STEPS[step]}, {threads}"] = row
    for name, rows in by_table.items():
        last = ("Vortex / Forebay", "vortex", "forebay")
        yield by_tool(f"Milliseconds: {name}", "Step, threads", rows, last)


def hit_table(results: Results) -> str:
    traces = results.get("hits", [])
    policies = list(shares_of_optimum(traces[0])) if traces else []
    rows = [
        [trace["trace"], f"{trace['room']:,} of {trace['chunks']:,}"]
        + [f"{trace['optimum'] / trace['reads']:.3f}"]
        + [f"{share:.3f}" for share in shares_of_optimum(trace).values()]
        for trace in traces
    ]
    header = ["Trace", "Room", "The optimum's hit rate", *policies]
    return table("Hits, as a share of the optimum's", header, rows)


def spill_table(results: Results) -> str:
    rows: dict[str, Row] = defaultdict(dict)
    runs = results.get("spill", [])
    for step in SPILL_STEPS:
        for tool in {run["tool"] for run in runs}:
            rates = (run["bytes"] / run[step] / 1e6 for run in runs if run["tool"] == tool)
            rows[step.capitalize()][tool] = median(rates)
    return by_tool("Spill, MB a second", "Step", rows, ("Forebay / foyer", "forebay", "foyer"))


def targets(results: Results) -> Iterator[tuple[str, float | None, bool, float]]:
    """(What, the figure or None, whether the target is a ceiling, the target)."""
    sizes = megabytes(results)
    for name, most in MOST_MB.items():
        yield f"{name}, MB", sizes.get((name, name), {}).get("forebay"), True, most
    for run in results.get("rescan", []):
        what = f"MB that {len(run['disk_bytes_read'])} scans in {run['budget_mib']} MiB read"
        yield f"{what} from disk", sum(run["disk_bytes_read"]) / 1e6, True, 0
    for name in SETS:
        shares = [ratio(row, "forebay", "vortex") for key, row in sizes.items() if key[0] == name]
        if shares and all(shares):
            what = f"Size over Vortex's, geometric mean of {len(shares)} {name} tables"
            yield what, geometric_mean(filter(None, shares)), True, MOST_SHARE_OF_VORTEX
    for (step, rival), goal in LEAST_SPEEDUP.items():
        for (*case, threads), row in milliseconds(results).items():
            if case == ["lineitem", step]:
                what = f"{STEPS[step]} speed over {NAMES[rival]}'s, lineitem, threads: {threads}"
                yield what, ratio(row, rival, "forebay"), False, goal
    for trace in results.get("hits", []):
        name, share = trace["trace"], shares_of_optimum(trace)["Forebay"]
        yield f"Hits over the optimum's, {name}", share, False, LEAST_SHARE_OF_OPTIMUM[name]


def target_table(results: Results) -> str:
    rows = [
        [what, f"{value:.4g}", f"at {'most' if ceiling else 'least'} {goal}"]
        + ["met" if (value <= goal if ceiling else value >= goal) else "MISSED"]
        for what, value, ceiling, goal in targets(results)
        if value is not None
    ]
    return table("Targets", ["What", "Forebay", "Target", ""], rows)


def markdown(results: Results, with_columns: bool) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    sections = [
        f"Versions: {versions}. MB are 10^6 bytes.\n",
        *size_tables(results),
        *(column_tables(results) if with_columns else []),
        *speed_tables(results),
        hit_table(results),
        spill_table(results),
        target_table(results),
    ]
    return "\n".join(filter(None, sections))
