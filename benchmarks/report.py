"""The results as a Markdown table."""

from benchmarks.case import OURS

_HEADINGS = (
    "Case", "Entry", "Warm", "Ratio (target)", "Quality", "First call", "Peak memory",
    "Of the limit",
)  # fmt: skip


def markdown(results):
    machine = results["hardware"]
    lines = [
        f"{machine['device']}, {machine['cores']} cores, jax {machine['jax']}: "
        f"{machine['flops'] / 1e9:,.0f} GFLOP/s, {machine['bandwidth'] / 1e9:,.0f} GB/s.",
        "",
        _row(_HEADINGS),
        _row(["---"] * len(_HEADINGS)),
    ]
    notes = []
    for case in results["cases"].values():
        timed = {name: entry for name, entry in case["entries"].items() if "warm" in entry}
        for place, name in enumerate(timed):
            title = "" if place else f"{case['title']}. Quality: {case['quality']}"
            lines.append(_row([title, name, *_cells(name, timed, case["target"], machine)]))
        notes += [
            f"- {case['title']}: {name} skipped ({entry['skipped']})."
            for name, entry in case["entries"].items()
            if name not in timed
        ]
    return "\n".join([*lines, "", *notes]).strip() + "\n"


def _cells(name, timed, target, machine):
    entry, ratio, share = timed[name], "", ""
    peers = [other["warm"] for label, other in timed.items() if not label.startswith(OURS)]
    if name.startswith(OURS) and peers:
        ratio = f"**{min(peers) / entry['warm']:.3g}×**"
        ratio += f" ({target:g}×)" if target and name == OURS else ""
    if entry.get("work"):
        operations, n_bytes = entry["work"]
        limit = max(operations / machine["flops"], n_bytes / machine["bandwidth"])
        share = f"{limit / entry['warm']:.0%}"
    peak = entry.get("device_peak_bytes") or entry["peak_bytes"]
    return [
        f"{entry['warm']:.3g} s", ratio, f"{entry['quality']:.5g}", f"{entry['first']:.3g} s",
        f"{peak / 1e6:,.0f} MB", share,
    ]  # fmt: skip


def _row(cells):
    return f"| {' | '.join(cells)} |"
