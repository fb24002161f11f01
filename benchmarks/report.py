"""The results as Markdown tables."""

from benchmarks.case import OURS, PLACED, TORCH


def markdown(results):
    """A run on a CPU, with each ratio to the fastest peer."""
    headings = ("Warm", "Ratio (target)", "Quality", "First call", "Peak memory", "Of the limit")

    def cells(name, timed, case):
        entry, ratio = timed[name], ""
        peers = [other["warm"] for label, other in timed.items() if not label.startswith(OURS)]
        if name.startswith(OURS) and peers:
            ratio = f"**{min(peers) / entry['warm']:.3g}×**"
            ratio += f" ({case['target']:g}×)" if case["target"] and name == OURS else ""
        return [
            f"{entry['warm']:.3g} s", ratio, f"{entry['quality']:.5g}", f"{entry['first']:.3g} s",
            f"{entry['peak_bytes'] / 1e6:,.0f} MB", _of_the_limit(entry, results["hardware"]),
        ]  # fmt: skip

    return "\n".join([_machine(results), "", *_cases(results, headings, cells)]).strip() + "\n"


def card_markdown(results):
    """A run on an accelerator, with its checks, and ratios to scikit-learn and to PyTorch."""
    headings = ("Warm", "To scikit-learn", "To PyTorch", "Of the limit", "Quality", "First call")

    def cells(name, timed, _):
        entry, ours = timed[name], name.startswith(OURS)
        peers = [
            next((timed[other] for other in timed if other.startswith("scikit-learn")), None),
            timed.get(TORCH + PLACED * name.endswith(PLACED)),
        ]
        scaled = f", scaled from {entry['share']:.1%} of the rows" * (entry["share"] < 1)
        return [
            f"{entry['warm']:.3g} s{scaled}",
            *(f"{peer['warm'] / entry['warm']:.3g}×" if ours and peer else "" for peer in peers),
            _of_the_limit(entry, results["hardware"]),
            f"{entry['quality']:.5g}",
            f"{entry['first']:.3g} s" if ours and entry["first"] else "",
        ]

    checks = results["checks"]
    agreed = [found["difference"] for found in checks.values() if list(found) == ["difference"]]
    lines = [
        _machine(results),
        "No accelerator was found, so the CPU ran the accelerator's programs."
        * (results["hardware"]["platform"] == "cpu"),
        f"The size is {results['size']!r}, and the run took {results.get('seconds', 0):.0f} s.",
        f"{len(agreed)} of {len(checks)} models give the CPU's answers, to within "
        f"{max(agreed, default=0):.1g} of their spread.",
        "",
        *_cases(results, headings, cells),
        *_notes("Check", checks),
    ]
    return "\n".join(lines).strip() + "\n"


def table(headings, rows):
    """The lines of a Markdown table."""
    return [f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows)]


def _machine(results):
    machine = results["hardware"]
    return (
        f"{machine['device']}, {machine['cores']} cores, jax {machine['jax']}: "
        f"{machine['flops'] / 1e9:,.0f} GFLOP/s, {machine['bandwidth'] / 1e9:,.0f} GB/s. "
        f"The peers' BLAS kernel is {machine['blas']}."
    )


def _cases(results, headings, cells):
    rows, notes = [], []
    for case in results["cases"].values():
        timed = {name: entry for name, entry in case["entries"].items() if "warm" in entry}
        for place, name in enumerate(timed):
            title = "" if place else f"{case['title']}. Quality: {case['quality']}"
            rows.append([title, name, *cells(name, timed, case)])
        notes += _notes(case["title"], case["entries"])
    return [*table(("Case", "Entry", *headings), rows), "", *notes]


def _notes(title, entries):
    return [
        f"- {title}: {name} {ending} ({entry[ending]})."
        for name, entry in entries.items()
        for ending in ("skipped", "failed")
        if ending in entry
    ]


def _of_the_limit(entry, machine):
    if not entry["work"]:
        return ""
    operations, n_bytes = entry["work"]
    return (
        f"{max(operations / machine['flops'], n_bytes / machine['bandwidth']) / entry['warm']:.0%}"
    )
