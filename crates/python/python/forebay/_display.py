"""Sizes as text, and as the HTML that a notebook shows."""

import html
from collections.abc import Iterable, Sequence


def human_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def html_table(caption: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(it)}</{tag}>" for it in cells) + "</tr>"

    lines = line("th", headings) + "".join(line("td", row) for row in rows)
    # The class keeps MathJax from taking dollar signs in a name for a formula.
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<table class="{classes}"><caption>{html.escape(caption)}</caption>{lines}</table>'
