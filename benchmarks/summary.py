"""The latest recorded run of each job, as a Markdown table and a chart: python benchmarks/summary.py"""

import json

from harness import RECORD
from matplotlib.figure import Figure


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def times(ratio):
    return f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.1f}"


def chart(ratios):
    figure = Figure(figsize=(9, 0.8 + 0.21 * len(ratios)), layout="constrained")
    ax, ordered = figure.subplots(), dict(sorted(ratios.items(), key=lambda item: item[1]))
    values = list(ordered.values())
    colours = ["C0" if ratio >= 1.95 else "C1" for ratio in values]
    bars = ax.barh([title.replace("`", "") for title in ordered], [v - 1 for v in values], left=1, color=colours)
    ax.bar_label(bars, list(map(times, values)), padding=2, fontsize=8)
    ax.axvline(2, color="0.3", linestyle=":", linewidth=1)
    ax.set(xscale="log", xlim=(0.1, 700), xlabel="the fastest peer's time over jaxev's, warm (dotted: the goal of 2)")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params(axis="y", labelsize=8)
    ax.margins(y=0.01)
    return figure


def main():
    rows = {title: rest for title, *rest in map(json.loads, RECORD.read_text().splitlines())}
    print("\n| Job | First | Warm | Memory | Peer's time over jaxev's |\n|---|---|---|---|---|")
    for title, (first, warm, gigabytes, ratios) in rows.items():
        peers = "; ".join(f"{times(ratios[name])} ({name})" for name in sorted(ratios, key=ratios.get))
        print(f"| {title} | {first:.1f} s | {duration(warm)} | {max(gigabytes, 0):.2f} GB | {peers} |")
    chart({title: min(row[-1].values()) for title, row in rows.items()}).savefig(RECORD.with_name("performance.png"))


if __name__ == "__main__":
    main()
