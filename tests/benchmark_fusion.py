"""CPU time of the per-class weight search for six members on 1,168 clips of made-up scores.

Usage: OMP_NUM_THREADS=1 python tests/benchmark_fusion.py
"""

import time
from contextlib import contextmanager
from dataclasses import replace

from sed_nb.scoring.fusion import align_all, weighted_sum
from sed_nb.scoring.tuning import tune
from sed_nb.scoring.weights import search_weights, weight_grid
from sed_nb.viz.simulate import random_labels, simulate

MEMBERS, CLIPS, SECONDS = 6, 1168, 10
CLASSES = [f"class {number}" for number in range(10)]


@contextmanager
def timed(what):
    cpu, wall = time.process_time(), time.perf_counter()
    yield
    print(f"{what}: {time.process_time() - cpu:.1f} s of CPU, {time.perf_counter() - wall:.1f} s")


def main():
    labels, members, decoders = random_labels(CLIPS, CLASSES, SECONDS), [], []
    for seed in range(MEMBERS):
        review = simulate(labels, CLASSES, SECONDS, seed)
        members.append(replace(review.predictions, details={}))
        decoders.append(review.decoder)
    with timed("Filtering and aligning the members"):
        aligned = align_all(members, decoders)
    grid = weight_grid(MEMBERS)
    with timed("Tuning the decoder"):
        decoder = tune(labels, weighted_sum(aligned, grid[0]), decoders[0])
    with timed(f"Searching {len(grid)} weightings for each class"):
        search_weights(labels, aligned, decoder, per_class=True)


if __name__ == "__main__":
    main()
