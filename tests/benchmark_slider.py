"""How long the explorer takes to answer a slider, on a split the size of DESED's validation set.

    python tests/benchmark_slider.py

A move is timed from setting the slider until both new PNG pictures, the F1 and the list of events
are ready to send: decoding, scoring and drawing, but not the browser. The scores are simulated.
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile as sf

from sed_nb.viz.decoding_view import DecodingView
from sed_nb.viz.simulate import random_labels, simulate

RANGES = {"threshold": (0.1, 0.9), "window": (0.1, 1.9), "gate": (0.1, 0.9)}


def make_view(clips, classes, folder):
    names = [f"class {index}" for index in range(classes)]
    review = simulate(random_labels(clips, names, 10), names, 10)
    sf.write(path := folder / "noise.wav", np.random.default_rng(0).normal(0, 0.1, 441000), 44100)
    return DecodingView(replace(review, paths=dict.fromkeys(review.labels.filenames, path)))


def time_moves(view, setting, moves):
    milliseconds = []
    for value in np.linspace(*RANGES[setting], moves):
        began = time.perf_counter()
        view.sliders[setting].value = value
        milliseconds.append(1000 * (time.perf_counter() - began))
        if view.error.value:
            raise SystemExit(view.error.value)
    return milliseconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clips", type=int, default=1168)
    parser.add_argument("--classes", type=int, default=10)
    parser.add_argument("--moves", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        view = make_view(options.clips, options.classes, Path(folder))
        print(f"{options.clips} clips of 500 frames, {options.classes} classes")
        print(f"{'classes':8}{'slider':11}{'median ms':>10}{'worst ms':>10}")
        for scope, name in {"one": "class 0", "all": None}.items():
            view.chosen.value = name
            for setting in RANGES:
                times = time_moves(view, setting, options.moves)
                print(f"{scope:8}{setting:11}{np.median(times):10.0f}{max(times):10.0f}")
                view.reset.click()
    if hasattr(os, "getloadavg"):
        print(f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
