"""The benchmark's inputs, all made from seeds: audio, a saved run, and scores with their labels."""

import os
import pickle
import platform
from contextlib import redirect_stderr
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile as sf
import torch
from scipy.ndimage import gaussian_filter1d

import sed_nb
from sed_nb.core.events import Labels, event_table, merge_events
from sed_nb.core.grid import TimeGrid
from sed_nb.core.predictions import Predictions
from sed_nb.data.demo import ensure_demo
from sed_nb.decoding.decoder import Decoder


def _write_audio(scale):
    """400 clips of 10 s, and one file of an hour, times the `scale`."""
    ensure_demo(Path("demo").resolve(), scale=min(0.05, scale))
    sounds = [sf.read(path, dtype="int16")[0] for path in sorted(Path("demo").rglob("*.wav"))]
    for name in ("clips", "long"):
        Path(name).mkdir()
    for index, sound in enumerate(islice(cycle(sounds), round(400 * scale))):
        sf.write(f"clips/{index}.wav", np.roll(sound, index), 16000)
    with sf.SoundFile("long/long.wav", "w", 16000, channels=1) as file:
        for sound in islice(cycle(sounds), round(360 * scale)):
            file.write(sound)


def _write_scores(count):
    """Ten classes and about 3.6 events in a clip, as in DESED; and a fair detector's scores."""
    rng, grid = np.random.default_rng(0), TimeGrid(16000, 640)
    names, classes = [f"{n}.wav" for n in range(count)], [f"class{n}" for n in range(10)]
    active, rows = np.zeros((count, 250, 10)), []
    for clip in range(count):
        for label in rng.choice(rng.integers(10, size=2), rng.integers(1, 9)):
            start = rng.integers(240)
            stop = min(250, start + 5 + int(rng.exponential(25)))
            active[clip, start:stop, label] = 1
            rows.append((names[clip], start / 25, stop / 25, classes[label]))
    noise = 4 * gaussian_filter1d(rng.normal(size=active.shape), 4, axis=1)
    scores = np.float32(1 / (1 + np.exp(5 - 7 * gaussian_filter1d(active, 2, axis=1) - noise)))
    places = np.arange(count), np.zeros(count, int), names, np.full(count, 10.0)
    predictions = Predictions(scores, scores.max(1), *places, classes, grid, {})
    labels = Labels.strong(merge_events(event_table(rows)), names)
    Path("scores.pickle").write_bytes(pickle.dumps((labels, predictions)))

    tables = {
        "truth": labels.events,
        "durations": pd.DataFrame({"filename": names, "duration": 10}),
    }
    for point in range(50):
        decoder = Decoder((0.01 + point / 50,) * 10, (0.28,) * 10, (0.0,) * 10)
        tables[str(point)] = decoder.decode(predictions).drop(columns="confidence")
    for name, table in tables.items():
        table.to_csv(f"{name}.tsv", sep="\t", index=False)


def write(options):
    """Fill the scratch folder, and describe the machine."""
    os.chdir(options.folder)
    with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
        _write_audio(options.scale)
        _write_scores(round(1168 * options.scale))
        paper = {"recipe": "mean_teacher", "size": "paper", "batch": "1,1,1", "steps": 1}
        sed_nb.train(**paper, dataset=Path("demo").resolve(), run_dir=Path("run").resolve())
    gpu = f", {torch.cuda.get_device_name()}" if options.device == "cuda" else ""
    processor = f"{platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    return f"{torch.get_num_threads()} threads of {processor}{gpu}, PyTorch {torch.__version__}"
