"""Draws lineitem's size and one-thread times, as far as they were measured."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from report import NAMES, Results, figure, megabytes, milliseconds

OURS, THEIRS = "#1f6fb2", "#b4bcc4"
TITLES = {"build": "Build, ms", "scan": "Decode to Arrow, ms", "q6": "TPC-H Q6, ms"}


def draw(results: Results, path: Path) -> None:
    times = milliseconds(results)
    wanted = {"Size, MB": megabytes(results).get(("lineitem", "lineitem"))}
    wanted |= {title: times.get(("lineitem", step, 1)) for step, title in TITLES.items()}
    panels = {title: row for title, row in wanted.items() if row}
    if not panels:
        path.unlink(missing_ok=True)
        return
    tools = [tool for tool in NAMES if any(tool in row for row in panels.values())]
    # Text stays text, which keeps the file small, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        chart = Figure(figsize=(1.5 + 2 * len(panels), 2.2), layout="constrained")
        chart.suptitle("TPC-H lineitem, one thread; less is better")
        [all_axes] = chart.subplots(1, len(panels), sharey=True, squeeze=False)
        for axes, (title, row) in zip(all_axes, panels.items()):
            colours = [OURS if tool == "forebay" else THEIRS for tool in tools]
            lengths = [row.get(tool, 0) for tool in tools]
            bars = axes.barh([NAMES[tool] for tool in tools], lengths, color=colours)
            axes.bar_label(bars, [figure(row.get(tool)) for tool in tools], padding=3)
            axes.set_title(title, loc="left", fontsize=9)
            axes.set(xticks=[], xlim=(0, 1.3 * max(lengths)))
            axes.tick_params(left=False)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        all_axes[0].invert_yaxis()
        chart.savefig(path, metadata={"Date": None})
