"""Write pytest-benchmark's results into docs/performance.md. Only families that ran in full are rewritten.

Throughout, `times` maps `(workload name, contender name)` to the seconds per call.
"""

import datetime
import json
import re
import sys
from pathlib import Path

from matplotlib.figure import Figure

import fastml
from benchmarks.contender import ContenderProcess, get_versions
from benchmarks.workloads import FAMILIES, FIRST_CALLS, TABLE

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
DISTRIBUTION_NAMES = {"Polars": "polars", "NumPy": "numpy", "SciPy": "scipy", "DuckDB": "duckdb", "faiss": "faiss-cpu"}


def format_duration(seconds):
    if seconds < 1e-3:
        value = seconds * 1e6
        unit = "µs"
    else:
        value = seconds * 1e3
        unit = "ms"
    decimal_count = 1 if value < 100 else 0
    return f"{value:,.{decimal_count}f} {unit}"


def format_table(header, rows):
    separator = ["---"] * len(header)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, separator, *rows])


def compute_speedup(workload, times):
    return min(times[workload.name, peer] for peer in workload.peers) / times[workload.name, "fastml"]


def format_peer_row(workload, times):
    labels = {peer: peer for peer in workload.peers}
    labels |= {
        peer: f"{peer} (own start)" for peer in workload.self_initialized_peers if (workload.name, peer) in times
    }
    return [
        workload.name,
        format_duration(times[workload.name, "fastml"]),
        ", ".join(f"{label} {format_duration(times[workload.name, peer])}" for peer, label in labels.items()),
        f"**{compute_speedup(workload, times):.1f}x**",
        format_target(workload, times),
    ]


def format_target(workload, times):
    if not workload.target:
        return ""
    if not workload.target_peer:
        return f"{workload.target}x"
    speedup = times[workload.name, workload.target_peer] / times[workload.name, "fastml"]
    return f"{workload.target}x {workload.target_peer}: {speedup:.1f}x"


def format_relative_row(workload, times):
    seconds = times[workload.name, "fastml"]
    ratio = seconds / times[workload.relative_to, "fastml"]
    return [workload.name, format_duration(seconds), workload.relative_to, f"{ratio:.2f}x", f"{workload.target}x"]


def save_speedup_chart(family, workloads, times):
    speedups = [compute_speedup(workload, times) for workload in workloads]
    figure = Figure(figsize=(8, 0.9 + 0.3 * len(workloads)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([workload.name for workload in workloads], speedups, color="#2a6fb0")
    axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.set(xlabel="Times faster than the fastest peer", xlim=(0, 1.12 * max(speedups)))
    axes.margins(y=0.02)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS_DIRECTORY / f"{family}.png", dpi=100)


def format_versions(workloads, times):
    """The versions of fastml's dependencies, and of the peers that ran `workloads`."""
    libraries = {contender.split()[0] for name, contender in times if TABLE[name] in workloads}
    peers = sorted(libraries - {"NumPy", "fastml"})
    with ContenderProcess(is_peer=True) as process:
        peer_versions = process.call(get_versions, [DISTRIBUTION_NAMES.get(name, name) for name in peers])
    names = ["NumPy", "numba", *peers]
    versions = [*get_versions(["numpy", "numba"]), *peer_versions]
    return ", ".join(f"{name} {version}" for name, version in zip(names, versions, strict=True))


def build_family_section(family, workloads, times, machine):
    compared = [workload for workload in workloads if workload.peers]
    versions = format_versions(compared, times)
    paragraphs = []
    if compared:
        save_speedup_chart(family, compared, times)
        paragraphs.append(f"![Speed-ups over the fastest peer]({family}.png)\n")
        peer_rows = [format_peer_row(workload, times) for workload in compared]
        paragraphs.append(format_table(["Work", "fastml", "Peers", "Speed-up", "Target"], peer_rows))
    relative_rows = [format_relative_row(workload, times) for workload in workloads if workload.relative_to]
    if relative_rows:
        paragraphs.append(format_table(["Case", "fastml", "Compared with", "Cost", "Limit"], relative_rows))
    paragraphs.append(f"Measured on {machine}, with {versions}.\n")
    return "\n".join(paragraphs)


def build_first_call_section(seconds):
    rows = [[name, f"{seconds[name]:.1f} s", f"{call.max_seconds} s"] for name, call in FIRST_CALLS.items()]
    return format_table(["First call", "Empty cache", "Limit"], rows)


def is_complete(workloads, times):
    return all(
        (workload.name, contender) in times for workload in workloads for contender in ["fastml", *workload.peers]
    )


def rewrite_sections(sections, page_name="performance.md"):
    """Replace the text between `<!-- name -->` and `<!-- end -->` for each name in `sections`, and print it."""
    page = DOCS_DIRECTORY / page_name
    text = page.read_text(encoding="utf-8")
    for name, section in sections.items():
        text = re.sub(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", section, text, count=1, flags=re.DOTALL)
        print(section)
    page.write_text(text, encoding="utf-8")


def main(results_path):
    results = json.loads(Path(results_path).read_text())
    times = {}
    first_call_seconds = {}
    for run in results["benchmarks"]:
        name = run["params"]["name"]
        contender = run["params"].get("who")
        seconds = run["stats"]["median"]
        if contender:
            times[name, contender] = seconds / TABLE[name].call_count
        else:
            first_call_seconds[name] = seconds
    cpu = results["machine_info"]["cpu"]["brand_raw"]
    machine = f"{datetime.date.today()}, on {fastml.get_num_threads()} threads of an {cpu}"
    sections = {
        family: build_family_section(family, workloads, times, machine)
        for family, workloads in FAMILIES.items()
        if is_complete(workloads, times)
    }
    if first_call_seconds.keys() == FIRST_CALLS.keys():
        sections["first calls"] = build_first_call_section(first_call_seconds)
    rewrite_sections(sections)


if __name__ == "__main__":
    main(sys.argv[1])
