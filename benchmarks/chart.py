"""The headline ratios, as bars."""

from pathlib import Path

from matplotlib.figure import Figure


def draw(headlines: list[tuple[str, str, float]], path: Path) -> None:
    works, peers, ratios = zip(*headlines, strict=True)
    figure = Figure((8, 0.9 + 0.34 * len(works)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in ratios]
    bars = axes.barh(works, [ratio - 1 for ratio in ratios], left=1, height=0.6, color=colours)
    for bar, peer, ratio in zip(bars, peers, ratios, strict=True):
        axes.text(1.05 * max(ratio, 1), bar.get_center()[1], f"{ratio:.{1 if ratio >= 1 else 2}f}× {peer}", va="center")
    axes.set(xscale="log", xlim=(0.7, 3.5 * max(ratios)), xlabel="Times as fast as the peer, on one thread, in float32")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1×", "2×", "5×", "10×", "20×", "50×"])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params("y", length=0)
    figure.savefig(path, dpi=110)
