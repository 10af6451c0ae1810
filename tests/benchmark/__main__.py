"""Time sed_nb beside its peers, and print the ratios and the peak memory as a Markdown table.

Each side of a row has a process of its own. They take turns, and the median turn counts.
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

import side

# name: what is timed, our side, the peer, its side, and the argument that both take
ROWS = {
    "mean_teacher": (
        "A mean-teacher step",
        "ours:steps",
        "Baseline",
        "peers:steps",
        "mean_teacher",
    ),
    "guided": ("A guided step", "ours:steps", "Baseline", "peers:steps", "guided"),
    "clips": ("Detection, in clips", "ours:detect", "Baseline", "peers:detect", "clips"),
    "hour": ("Detection, in one long file", "ours:detect", "Baseline", "peers:detect", "long"),
    "huang": ("Huang's features", "ours:features", "librosa", "peers:features", "huang"),
    "liu": ("Liu's features", "ours:features", "librosa", "peers:features", "liu"),
    "pitch": ("The pitch-shifted cache", "ours:pitch", "librosa", "peers:pitch", "liu"),
    "f1": ("Event F1, from tables", "ours:event_f1", "sed_eval", "peers:event_f1", None),
    "tuning": ("Event F1, in tuning", "ours:tuning", "sed_eval", "peers:event_f1", None),
    "psds": ("PSDS1 and PSDS2", "ours:psds", "psds_eval", "old_psds:psds", None),
    "slider": ("A slider's move, for one class", "slider:moves", "", None, "class 0"),
    "sliders": ("A slider's move, for all classes", "slider:moves", "", None, None),
    "import": ("`import sed_nb`", "commands:python", "", None, "import sed_nb"),
    "help": ("`sed-nb --help`", "commands:command", "", None, "--help"),
    "evaluate": ("`sed-nb evaluate`", "commands:command", "", None, "evaluate truth.tsv 25.tsv"),
}


def process():
    return ProcessPoolExecutor(1, get_context("spawn"))


def measure(names, argument, options):
    """Each named side's median seconds and peak bytes. Any scores that they give must agree."""
    with ExitStack() as stack:
        workers = [stack.enter_context(process()) for _ in names]
        for worker, name in zip(workers, names, strict=True):
            worker.submit(side.prepare, name, argument, options).result()
        rounds = [[w.submit(side.turn).result() for w in workers] for _ in range(options.turns)]
    ours, peer = rounds[-1][0].scores, rounds[-1][-1].scores
    if ours and any(abs(a - b) > 1e-6 for a, b in zip(ours, peer, strict=True)):
        raise SystemExit(f"{names} disagree: {ours} and {peer}")
    return [
        (statistics.median(turn.seconds for turn in own), own[-1].peak)
        for own in zip(*rounds, strict=True)
    ]


def row(name, options):
    title, ours, peer, theirs, argument = ROWS[name]
    results = measure([ours, theirs] if theirs else [ours], argument, options)
    times = [f"{s:.3g} s" if s >= 0.1 else f"{1000 * s:.3g} ms" for s, _ in results]
    against = (
        [f"{peer}, {times[1]}", f"{results[1][0] / results[0][0]:.1f}×"] if theirs else ["", ""]
    )
    peaks = " / ".join(f"{peak / 2**30:.1f}" for _, peak in results)
    return f"| {' | '.join([title, times[0], *against, peaks])} |"


def main():
    parser = argparse.ArgumentParser("python tests/benchmark", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"all, or some of: {' '.join(ROWS)}")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of the inputs' usual size")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--float32", action="store_true", help="as on a CPU without bfloat16")
    options = parser.parse_args()
    if strangers := set(options.rows) - set(ROWS):
        parser.error(f"no such rows: {' '.join(sorted(strangers))}")
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = Path(scratch)
        os.environ |= {"SED_NB_CACHE": str(options.folder / "cache"), "TQDM_DISABLE": "1"}
        with process() as worker:
            print(worker.submit(side.call, "inputs:write", options).result(), end="\n\n")
        print("| Work | sed_nb | Peer | Ratio | Peak GiB, ours / peer's |\n|---|---|---|---|---|")
        for name in options.rows or ROWS:
            print(row(name, options), flush=True)


if __name__ == "__main__":
    main()
