"""Draw the ratios to tf.data as SVG, from the files that `python -m benchmarks --json` wrote."""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SERIES = (
    ("feedline", "tfdata", "In process, over tf.data", "#2563eb"),
    ("feedline-http", "tfservice", "Served over HTTP, over the tf.data service", "#d97706"),
)
TICKS = (1, 2, 5, 10, 20, 50, 100)
LEFT, TOP, DECADE, BAR, ROW, WIDTH = 120, 44, 250, 13, 36, 720


def x_of(ratio: float) -> float:
    return round(LEFT + DECADE * math.log10(ratio), 1)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="#1f2937">{words}</text>'


def shapes(medians: dict[str, Any]) -> Iterator[str]:
    bottom = TOP + ROW * len(medians)
    for tick in TICKS:
        yield f'<path d="M{x_of(tick)} {TOP - 6}V{bottom}" stroke="#e5e7eb"/>'
        yield text(x_of(tick), bottom + 16, f"{tick}x", "middle")
    for number, (ours, theirs, title, colour) in enumerate(SERIES):
        left = LEFT + 200 * number
        yield f'<rect x="{left}" y="12" width="{BAR}" height="{BAR}" fill="{colour}"/>'
        yield text(left + BAR + 6, 23, title)
        for row, found in enumerate(medians.values()):
            if ours in found and theirs in found:
                ratio = found[ours]["examples_per_s"] / found[theirs]["examples_per_s"]
                y, end = TOP + ROW * row + (BAR + 1) * number, x_of(ratio)
                yield f'<path d="M{LEFT} {y}H{end}v{BAR}H{LEFT}z" fill="{colour}"/>'
                yield text(max(end, LEFT) + 5, y + BAR - 2, f"{ratio:.1f}")
    for row, workload in enumerate(medians):
        yield text(LEFT - 10, TOP + ROW * row + BAR + 4, workload, "end")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    medians = {
        workload: found
        for path in parser.parse_args().results
        for workload, found in json.loads(path.read_text())["medians"].items()
        if any(theirs in found for _, theirs, *_ in SERIES)
    }
    size = f'width="{WIDTH}" height="{TOP + ROW * len(medians) + 26}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    print(f'<rect {size} fill="white"/>', *shapes(medians), "</svg>", sep="\n")


if __name__ == "__main__":
    main()
