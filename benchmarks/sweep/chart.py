"""The sweep's ratios as a picture."""


def draw_ratios(names, ratios, path):
    """A bar for each call, from a tie with the fastest peer, on a logarithmic axis."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.17 * len(names)), layout="constrained")
    axes, places = figure.subplots(), range(len(names))
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    bars = axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2g}" if ratio < 10 else f"{ratio:.0f}" for ratio in ratios],
                   padding=2, fontsize=8)  # fmt: skip
    axes.set(xscale="log", xlim=(min(ratios) / 2, max(ratios) * 2), ylim=(-1, len(names)))
    axes.set_yticks(places, names, fontsize=8)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Speed as a multiple of the fastest peer's, warm")
    figure.savefig(path, dpi=90)
