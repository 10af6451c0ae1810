"""The explorer's answer to a slider: decoding, scoring and drawing, but not the browser."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from sed_nb.viz.decoding_view import DecodingView
from sed_nb.viz.review.simulate import random_labels, simulate

RANGES = {"threshold": (0.1, 0.9), "window": (0.1, 1.9), "gate": (0.1, 0.9)}


def moves(chosen, options):
    """On simulated scores of 500 frames a clip, for the `chosen` class or for all ten."""
    names = [f"class {index}" for index in range(10)]
    review = simulate(random_labels(round(1168 * options.scale), names, 10), names, 10)
    paths = dict.fromkeys(review.labels.filenames, Path("clips/0.wav").resolve())
    view, rng = DecodingView(replace(review, paths=paths)), np.random.default_rng(0)
    view.chosen.value, count = chosen, math.ceil(10 * min(1, options.scale))
    while True:
        for setting, limits in RANGES.items():
            for value in rng.uniform(*limits, count):
                view.sliders[setting].value = value
                if view.error.value:
                    raise RuntimeError(view.error.value)
            view.reset.click()
        yield [len(RANGES) * (count + 1)]
