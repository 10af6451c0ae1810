"""Project the time of each paper's whole schedule from twenty epochs on DESED's clip counts.

It is meant for a GPU. The epochs are those of `sed_nb.train`, with their scoring and checkpoints.
"""

import argparse
import os
import tempfile
from pathlib import Path

from recordings import write_dataset

import sed_nb
from sed_nb.training.loop import EVALUATIONS
from sed_nb.training.recipe import RECIPES

DESED = {"strong": 2584, "weak": 1578, "unlabelled": 14412, "validation": 1168}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--size", choices=["paper", "small"], default="paper")
    parser.add_argument("--scale", type=float, default=1, help="of DESED's clip counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["SED_NB_CACHE"] = str(Path("cache").resolve())
        write_dataset({split: round(n * options.scale) for split, n in DESED.items()}, 10, 16000)
        print("| Recipe | An epoch | Epochs | Projected |\n|---|---|---|---|")
        for recipe in ("guided", "mean_teacher"):
            settings = {"dataset": "field", "size": options.size, "device": options.device}
            # A shorter run would score the tuning clips more often than the whole schedule does.
            history = sed_nb.train(recipe=recipe, epochs=EVALUATIONS, **settings).history
            if len(history) < 2:
                raise SystemExit("The run was too short to time. Give a larger --scale.")
            warm = history.iloc[-1] - history.iloc[0]
            seconds, epochs = warm["seconds"] / warm["epoch"], RECIPES[recipe].at("paper").epochs
            print(f"| `{recipe}` | {seconds:.2f} s | {epochs} | {seconds * epochs / 60:.1f} min |")


if __name__ == "__main__":
    main()
