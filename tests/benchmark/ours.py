"""sed_nb's side of each row."""

import os
import pickle
import shutil
import time
from itertools import islice
from pathlib import Path

import pandas as pd

import sed_nb
from sed_nb.decoding import tuning as tune
from sed_nb.decoding.decoder import Decoder
from sed_nb.scoring.metrics import event_counts
from sed_nb.scoring.psds import sweep_operating_points


def _choose_precision(options):
    import torch

    if options.float32:
        torch.cpu._is_avx512_bf16_supported = lambda: False


def steps(recipe, options):
    from training import prepare, repeat

    from sed_nb.core.process import reuse_memory
    from sed_nb.training.loop import Loop

    _choose_precision(options)
    plan, objective, batches = prepare(recipe, options.device)
    rates = plan.settings.learning_rate, plan.settings.norm_momentum
    loop = Loop(objective.train(), batches, *rates, dict, Path("unused"))
    with reuse_memory():
        turns = repeat(loop.step, options.device)
        yield from islice(turns, 2, None)  # the heap grows for the first three steps


def detect(folder, options):
    _choose_precision(options)
    detector = sed_nb.load(Path("run").resolve(), options.device)
    detector.detect("clips/0.wav")
    yield
    while True:
        detector.detect_files({path.name: path for path in Path(folder).iterdir()})
        yield [1]


def _fill_cache(front_end, variants, count):
    import torch

    from sed_nb.data.audio.probe import Recording, probe
    from sed_nb.data.batches.clips import Clip
    from sed_nb.data.features import FRONT_ENDS, ClipFormat
    from sed_nb.data.features.cache import FeatureCache

    os.environ["SED_NB_CACHE"] = "cold"
    paths = sorted(Path("clips").iterdir())[:count]
    clips = [Clip(Recording(p.name, p, 10, probe(p).digest), 0, 10, (), ()) for p in paths]
    clips = [clip.augmented(variant) for variant in variants for clip in clips] or clips
    cache, some = FeatureCache(ClipFormat(FRONT_ENDS[front_end], 10), time.time()), clips[:2]
    while True:
        shutil.rmtree("cold", ignore_errors=True)
        cache.load(some, torch.device("cpu"))
        some = clips
        yield [1]


def features(front_end, options):
    return _fill_cache(front_end, [], None)


def pitch(front_end, options):
    from sed_nb.data.augment import AUGMENTATIONS

    return _fill_cache(front_end, AUGMENTATIONS["aps"], round(100 * options.scale))


def _scores():
    return pickle.loads(Path("scores.pickle").read_bytes())


def event_f1(argument, options):
    labels, found = _scores()[0], pd.read_csv("25.tsv", sep="\t")
    while True:
        yield 20, [event_counts(labels, found).macro.f1 for _ in range(20)][0]


def tuning(argument, options):
    """Each setting is decoded as well as scored. sed_eval's time is for the scoring alone."""
    labels, predictions = _scores()
    decoder = Decoder(*[(0.5,) * 10] * 3)
    while True:
        yield [tune.f1_surface(labels, predictions, decoder, gates=[0.25])[..., 0].size]


def psds(argument, options):
    labels, points = _scores()[0], [pd.read_csv(f"{n}.tsv", sep="\t") for n in range(50)]
    durations = dict.fromkeys(labels.filenames, 10.0)
    while True:
        sweeps = sweep_operating_points(labels, points, durations, ["psds1", "psds2"])
        yield 1, *(sweep.psds().value for sweep in sweeps)
