"""The first command to run on a GPU.

It trains each recipe and the separator briefly at the paper's size, stops and resumes them, and
compares their output with the CPU's. Then it prints the speed ratios and the projected schedules.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

import sed_nb
from sed_nb.data.demo import ensure_demo
from sed_nb.data.mixer import Mixer
from sed_nb.data.mixer.synthesis import synthetic_bank
from sed_nb.inference.store import load_separator
from sed_nb.training.separation import train_separator
from sed_nb.training.train import train

HERE = Path(__file__).resolve().parent
RUNS = {
    "guided": {"recipe": "guided", "aux": "gap", "sedb": True},
    "mean_teacher": {"recipe": "mean_teacher"},
    "best": {"recipe": "best", "members": 2},
    "separator": {},
}
# Half precision moves single scores by more than this, where a wrong kernel moves their mean.
LARGEST_MEAN_GAP = 0.01


def output(folder, device):
    """A run's frame scores for a new clip, or its foreground as a share of the peak."""
    bank = synthetic_bank(99, size=4)
    clip = Mixer(bank).mix(0).waveform, bank.sample_rate
    if folder.name != "separator":
        return sed_nb.load(folder, device).predict(*clip).frame_scores
    _, foreground, _ = load_separator(folder, device).separate(*clip)
    return foreground / np.abs(foreground).max()


def interrupt(history):
    if len(history) == 1:
        signal.raise_signal(signal.SIGINT)


def check(name, common):
    """A row of the table. The run is interrupted at its first evaluation."""
    fit = train_separator if name == "separator" else train
    settings = common | RUNS[name] | {"run_dir": Path(name).resolve()}
    stopped = fit(settings, interrupt).metrics
    run = fit(settings)
    if not stopped["train_steps"] < run.metrics["train_steps"] == common["steps"]:
        raise SystemExit(f"{name} did not stop and resume.")
    gaps = np.abs(output(run.folder, common["device"]) - output(run.folder, "cpu"))
    if not gaps.mean() < LARGEST_MEAN_GAP:
        raise SystemExit(f"{name} differs from the CPU by {gaps.mean():.2g} on average.")
    losses = run.history.filter(like="loss/").sum(axis=1)
    cells = f"{stopped['train_steps']}", f"{losses.iloc[0]:.3g} to {losses.iloc[-1]:.3g}"
    return f"| `{name}` | {' | '.join(cells)} | {gaps.mean():.1g}; {gaps.max():.1g} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--size", choices=["paper", "small"], default="paper")
    parser.add_argument("--steps", type=int, default=200, help="over 50")
    parser.add_argument("--check-only", action="store_true", help="and time nothing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["SED_NB_CACHE"] = str(Path("cache").resolve())
        ensure_demo(Path("data/demo").resolve(), scale=0.1)
        common = {name: getattr(options, name) for name in ("device", "size", "steps")}
        rows = [check(name, common | {"dataset": "demo"}) for name in RUNS]
    print("| Run | Resumed at step | Loss | Gap to the CPU: mean; largest |\n|---|---|---|---|")
    print(*rows, sep="\n", end="\n\n", flush=True)
    if not options.check_only:
        for timing in ([HERE, "mean_teacher", "guided"], [HERE / "schedules.py"]):
            subprocess.run([sys.executable, *timing, "--device", options.device], check=True)


if __name__ == "__main__":
    main()
