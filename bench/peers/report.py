"""Turns the runs of compare.py into Markdown tables and an SVG chart."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any

STEPMARK, TILES = "stepmark", "stepmark-tiles"
"""The second is Stepmark with native kernels switched off."""

Run = dict[str, Any]
"""One line of JSON from stepmark-bench or run.py."""


@dataclass
class Entry:
    """All the runs of one contender on one workload."""

    runs: list[Run] = field(default_factory=list)
    ratios: list[float] = field(default_factory=list)
    error: str | None = None

    def median(self, key: str | None = None) -> float:
        return float(statistics.median(run[key] if key else figure_of(run) for run in self.runs))

    def peak(self) -> str:
        return str(max(run["peak_rss_mb"] for run in self.runs))


@dataclass
class Results:
    processor: str
    limits: dict[str, float] = field(default_factory=dict)
    """The machine's flops and bytes in a second."""
    workloads: dict[str, dict[str, Entry]] = field(default_factory=dict)
    growth: list[tuple[Run, Run]] = field(default_factory=list)
    """Pairs of a plain run and a scaled one."""


def training_flops(first_layer: int, other_layers: int) -> int:
    """From multiply-adds. Each layer has three products, but the inputs need no gradient."""
    return 2 * (2 * first_layer + 3 * other_layers)


def gpt_flops(length: int) -> int:
    """Counts the half of attention's scores that the mask leaves."""
    return training_flops(0, 8 * length * (4 * (12 * 128 + length) * 128 + 256 * 128))


WORK = {
    "mlp": ("flops", training_flops(128 * 784 * 256, 128 * (256 * 128 + 128 * 10))),
    "cnn": ("flops", training_flops(64 * 784 * 9 * 32, 64 * (196 * 288 * 64 + 3136 * 10))),
    "gpt": ("flops", gpt_flops(128)),
    "churn": ("flops", sum(map(gpt_flops, range(32, 112, 4)))),
    "adamw": ("bytes", 7 * 4 * 2**24),
    "matmul": ("flops", 2 * 1024**3),
    "primes": ("flops", training_flops(127 * 787 * 257, 127 * (257 * 131 + 131 * 11))),
    "transposed": ("flops", 2 * 509 * 521 * 523),
}
"""What no implementation can avoid: the arithmetic of the products, or the traffic to memory."""


def figure_of(run: Run) -> float:
    """`churn` never reaches a steady state, so it is judged by its total from cold."""
    return float(run["total_ms" if run["workload"] == "churn" else "median_step_ms"])


def fastest_peer(entries: dict[str, Entry]) -> str | None:
    """The one that Stepmark does worst against."""
    rated = [name for name in entries if entries[name].ratios and not name.startswith(STEPMARK)]
    return min(rated, key=lambda name: statistics.median(entries[name].ratios), default=None)


def table(header: str, rows: list[list[str]]) -> str:
    """In Markdown, aligned so that it also reads in a terminal."""
    titles = header.split("|")
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    lines = [titles, ["-" * width for width in widths], *rows]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def ratio_cells(ratios: list[float]) -> list[str]:
    return [
        f"{statistics.median(ratios):.2f}" if ratios else "",
        f"{min(ratios):.2f} to {max(ratios):.2f}" if len(ratios) > 1 else "",
    ]


def summary_row(workload: str, entries: dict[str, Entry], limits: dict[str, float]) -> list[str]:
    own, tiles, peer = entries[STEPMARK], entries.get(TILES), fastest_peer(entries)
    eager = entries.get("torch-eager")
    unit, work = WORK.get(workload, ("", 0))
    return [
        workload,
        f"{own.median():.4g}",
        *([peer, f"{entries[peer].median():.4g}"] if peer else ["", ""]),
        *ratio_cells(entries[peer].ratios if peer else []),
        f"{work / limits[unit] * 1e3 / own.median():.0%}" if unit in limits else "",
        f"{tiles.median():.4g}" if tiles and tiles.runs else "",
        f"{own.median('first_step_ms'):.1f}",
        f"{eager.median('first_step_ms'):.1f}" if eager and eager.runs else "",
        own.peak(),
    ]


def contender_row(workload: str, name: str, entry: Entry) -> list[str]:
    if entry.error or not entry.runs:
        return [workload, name, "failed" if entry.error else "not run", "", "", "", ""]
    times = f"{entry.median():.4g}", f"{entry.median('first_step_ms'):.1f}"
    return [workload, name, times[0], *ratio_cells(entry.ratios), times[1], entry.peak()]


def growth_row(plain: Run, scaled: Run) -> list[str]:
    what = "batch" if scaled["batch_scale"] > 1 else "depth"
    row = [plain["workload"], f"{what} x {scaled[what + '_scale']}"]
    for key in ("median_step_ms", "first_step_ms", "peak_rss_mb"):
        row.append(f"{plain[key]:.4g} to {scaled[key]:.4g} (x {scaled[key] / plain[key]:.1f})")
    return row


def markdown(results: Results) -> str:
    machine, limits = results.processor, results.limits
    if limits:
        machine += f": {limits['flops'] / 1e9:.0f} GFLOP/s and {limits['bytes'] / 1e9:.0f} GB/s"
    workloads = results.workloads.items()
    parts = [
        f"{machine}. Times are in ms; for churn, the total of all steps from cold.\n",
        table(
            "Workload|Step|Fastest peer|Its step|Ratio|Spread|Of the limit|Tiles alone|First step"
            "|torch-eager's|Peak MiB",
            [summary_row(name, each, limits) for name, each in workloads if each[STEPMARK].runs],
        ),
        table(
            "Workload|Runs on|Step|Ratio|Spread|First step|Peak MiB",
            [contender_row(name, *item) for name, each in workloads for item in each.items()],
        ),
    ]
    if results.growth:
        rows = [growth_row(*pair) for pair in results.growth]
        parts.append(table("Workload|Scaled|Step|First step|Peak MiB", rows))
    return "\n".join(parts)


def chart(results: Results) -> str:
    """A bar for each workload's ratio to its fastest peer, on a scale of powers of two."""
    bars = [
        (workload, peer, entries[peer].ratios)
        for workload, entries in results.workloads.items()
        if (peer := fastest_peer(entries))
    ]
    exponents = [math.log2(ratio) for _, _, ratios in bars for ratio in ratios]
    low, high = math.floor(min([-1, *exponents])), math.ceil(max([1, *exponents]))
    left, width, top, pitch = 220, 440, 44, 26
    bottom = top + pitch * len(bars)

    def x_of(ratio: float) -> float:
        return round(left + width * (math.log2(ratio) - low) / (high - low), 1)

    def text(x: float, y: float, anchor: str, words: str) -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'

    shapes = [text(360, 24, "middle", "The fastest peer's time over Stepmark's, with its spread")]
    for tick in (2.0**exponent for exponent in range(low, high + 1)):
        colour = "#333" if tick == 1 else "#ddd"
        shapes.append(f'<path d="M{x_of(tick)} {top}V{bottom}" stroke="{colour}"/>')
        shapes.append(text(x_of(tick), bottom + 18, "middle", f"{tick:g}"))
    for index, (workload, peer, ratios) in enumerate(bars):
        y, ratio = top + pitch * index + pitch // 2, statistics.median(ratios)
        colour = "#3b7dd8" if ratio >= 1 else "#d8703b"
        shapes += [
            text(left - 10, y + 4, "end", f"{workload} ({peer})"),
            f'<path d="M{x_of(1)} {y}H{x_of(ratio)}" stroke="{colour}" stroke-width="16"/>',
            f'<path d="M{x_of(min(ratios))} {y}H{x_of(max(ratios))}" stroke="#111"/>',
            text(x_of(max(1, *ratios)) + 6, y + 4, "start", f"{ratio:.2f}"),
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{bottom + 30}"'
        ' font-family="sans-serif" font-size="13">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
