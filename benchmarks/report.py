"""The results as one table and one chart, beside what this machine can do at most."""

import json
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import fastprob as fp

FOLDER = Path(__file__).with_name("results")
FRESH = {}  # this run's jobs. They replace those of earlier runs, whole, so that a ratio comes from one run


def _results():
    return (json.loads(path.read_text()) if (path := FOLDER / "times.json").exists() else {}) | FRESH


def note(job, contender, seconds, work=None):
    """`work` is the bytes and operations that the job cannot do without, if they are known."""
    FRESH.setdefault(job, {"times": {}, "work": work})["times"][contender] = seconds
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "times.json").write_text(json.dumps(_results()))


def limits():
    """Bytes read, and floating-point operations, in a second on all the threads."""
    square, parts = np.ones((2000, 2000)), np.split(np.ones(2**26), 16)
    with ThreadPoolExecutor(fp.get_num_threads()) as pool:
        reading = min(timeit.repeat(lambda: list(pool.map(np.max, parts)), number=1, repeat=7))
    streaming = min(timeit.repeat(lambda: parts[0].base.reshape(-1, 512) @ square[0, :512], number=1, repeat=7))
    multiplying = min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
    return 2**29 / min(reading, streaming), 2 * 2000**3 / multiplying


def remark(subject, text):
    """A figure that is not a race. It goes under the table."""
    note(subject, "remark", text)


def _chart(leads):
    from matplotlib.figure import Figure

    names = sorted(leads, key=leads.get)
    axes = (figure := Figure(figsize=(8, 1 + 0.13 * len(names)), layout="constrained")).subplots()
    values = np.array([leads[name] for name in names])
    axes.barh(names, values - 1, left=1, color=np.where(values >= 2, "C0", np.where(values >= 1, "C7", "C3")))
    axes.set(xscale="log", xlabel="fastprob's speed, as a multiple of the fastest rival's", ylim=(-1, len(names)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params("y", labelsize=7)
    axes.grid(axis="x", alpha=0.4)
    figure.savefig(FOLDER / "leads.png", dpi=90)


def _ms(seconds):
    return f"{seconds * 1e3:.3g}" if seconds < 0.999 else f"{seconds * 1e3:,.0f}"


def write():
    (bandwidth, peak), leads = limits(), {}
    lines = [
        f"Limits: {bandwidth / 1e9:.0f} GB/s and {peak / 1e9:.0f} GFLOP/s, on {fp.get_num_threads()} threads.\n",
        "| Job | ms | Lead | Over | Share of limit | Other forms, ms |\n|---|--:|--:|---|--:|---|",
    ]
    for job, result in _results().items():
        times, work = result["times"], result["work"]
        rivals = {name: seconds for name, seconds in times.items() if not name.startswith("fastprob")}
        if "fastprob" not in times or not rivals:
            continue
        ours, rival = times["fastprob"], min(rivals, key=rivals.get)
        leads[job] = rivals[rival] / ours
        share = f"{max(work[0] / bandwidth, work[1] / peak) / ours:.0%}" if work else ""
        others = (f"{name[9:]} {_ms(times[name])}" for name in times if name.startswith("fastprob_"))
        lines.append(f"| {job} | {_ms(ours)} | {leads[job]:.1f}x | {rival} | {share} | {', '.join(others)} |")
    lines += [
        "",
        *(f"- {job}: {each['times']['remark']}" for job, each in _results().items() if "remark" in each["times"]),
    ]
    (FOLDER / "table.md").write_text(table := "\n".join(lines) + "\n")
    if leads:
        _chart(leads)
    return table
