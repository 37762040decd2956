"""Times the building and scanning of the small real tables, beside Vortex. README.md has the method.

python3 benches/peers/small.py DATA
"""

import argparse
from pathlib import Path
from statistics import geometric_mean, median

import pyarrow.parquet as pq
import run

STEPS = ["build", "scan"]


def milliseconds(
    rust: run.Program, file: Path, options: argparse.Namespace
) -> dict[tuple[str, str], float]:
    """The median time of each step and tool, with that tool's best variant and batch size."""
    answers = {"build": None, "scan": pq.read_metadata(file).num_rows}
    best: dict[tuple[str, str], float] = {}
    for (step, tool, _, _), seconds in run.take_turns(rust, file, 1, answers, options).items():
        best[step, tool] = min(1000 * median(seconds), best.get((step, tool), float("inf")))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder for the tables; missing sets are written")
    parser.add_argument("--repeats", type=int, default=9)
    parser.set_defaults(tools=["forebay", "vortex"])
    options = parser.parse_args()
    rust = run.build()
    speeds: dict[str, list[float]] = {step: [] for step in STEPS}
    print("| Table | Build, ms | Vortex's | Scan, ms | Vortex's |\n|---|--:|--:|--:|--:|")
    for file in run.files(options.data, "real") + run.files(options.data, "held-out"):
        times = milliseconds(rust, file, options)
        cells = [f"{times[step, tool]:.2f}" for step in STEPS for tool in options.tools]
        print("|", " | ".join([file.stem, *cells]), "|")
        for step in STEPS:
            speeds[step].append(times[step, "vortex"] / times[step, "forebay"])
    for step, ratios in speeds.items():
        print(
            f"\nTo {step}: {geometric_mean(ratios):.2f} times Vortex's speed as a geometric mean. "
            f"Slower on {sum(ratio < 1 for ratio in ratios)} of {len(ratios)}, at worst {min(ratios):.2f}."
        )


if __name__ == "__main__":
    main()
