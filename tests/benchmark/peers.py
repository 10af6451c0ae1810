"""The other side of each row: the same work, done the usual way."""

import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import librosa
import numpy as np
import pandas as pd
from scipy.ndimage import median_filter
from threadpoolctl import threadpool_limits

import sed_nb


def steps(recipe, options):
    """Float32, with the features computed at each step, from waveforms that are in memory."""
    import torch
    from plain import plain
    from torchaudio.transforms import MelSpectrogram
    from training import prepare, repeat

    plan, objective, batches = prepare(recipe, options.device)
    objective.start(batches)
    objective, batch, form = plain(objective).train(), batches[0], plan.clip.front_end
    lengths = form.fft_length, form.window_length, form.hop_length
    mels = MelSpectrogram(form.sample_rate, *lengths, n_mels=form.bands, power=1).to(plan.device)
    waveforms = 0.1 * torch.randn(len(batch.features), plan.clip.samples)
    optimiser = torch.optim.Adam(w for w in objective.parameters() if w.requires_grad)

    def step(stage):
        features = 20 * mels(waveforms.to(plan.device)).clamp(min=1e-5).log10().mT[:, :-1]
        optimiser.zero_grad()
        sum(objective(batch._replace(features=features), stage).values()).backward()
        optimiser.step()
        objective.after_step(stage)

    return repeat(step, options.device)


def _log_mels(waveform, form):
    sizes = {"n_fft": form.fft_length, "win_length": form.window_length, "n_mels": form.bands}
    mels = librosa.feature.melspectrogram(
        y=waveform, sr=form.sample_rate, hop_length=form.hop_length, power=1, **sizes
    )
    return librosa.amplitude_to_db(mels, top_db=form.range_db).T


def detect(folder, options):
    """Batches of 24 windows. A long file's windows overlap by half and are averaged, as ours do."""
    import torch
    from plain import plain

    detector = sed_nb.load(Path("run").resolve(), options.device)
    network, clip, classes = plain(detector.network), detector.clip, detector.classes
    frames, pool, sizes = clip.frames, clip.time_pool, clip.grid.length(detector.decoder.windows)

    @torch.inference_mode()
    def score(windows):
        features = torch.from_numpy(np.stack(windows)).to(options.device)
        return network(features, torch.ones_like(features[..., 0], dtype=bool)).frame_scores.cpu()

    def find(paths):
        windows, places, totals, events = [], [], {}, []
        for path in paths:
            mels = _log_mels(librosa.load(path, sr=clip.front_end.sample_rate)[0], clip.front_end)
            length = len(mels) // pool
            totals[path] = np.zeros((2, length, len(classes)))
            for start in [*range(0, length - frames, (frames + 1) // 2), length - frames]:
                windows.append(mels[start * pool :][: frames * pool])
                places.append((path, start))
        scores = torch.cat([score(windows[n : n + 24]) for n in range(0, len(windows), 24)])
        for (path, start), own in zip(places, scores.numpy(), strict=True):
            totals[path][:, start : start + frames] += own, np.ones_like(own)
        for path, (total, count) in totals.items():
            for name, size, column in zip(classes, sizes, (total / count).T, strict=True):
                active = median_filter(column, size) > 0.5
                edges = np.flatnonzero(np.diff(active, prepend=0, append=0)) * clip.grid.hop
                events += [(path.name, *pair, name) for pair in edges.reshape(-1, 2)]
        return pd.DataFrame(events, columns=["filename", "onset", "offset", "event_label"])

    find([Path("clips/0.wav")])
    yield
    while True:
        find(Path(folder).iterdir())
        yield [1]


def _save_features(form, shifts, path):
    waveform, rate = librosa.load(path, sr=form.sample_rate)
    for shift in shifts:
        shifted = (
            librosa.effects.pitch_shift(waveform, sr=rate, n_steps=shift) if shift else waveform
        )
        np.save(f"librosa/{path.stem}_{shift}", _log_mels(shifted, form))


def _fill_cache(front_end, shifts, count):
    """In one single-threaded process for each core."""
    from sed_nb.data.features import FRONT_ENDS

    save = partial(_save_features, FRONT_ENDS[front_end], shifts)
    paths, cores = sorted(Path("clips").iterdir())[:count], len(os.sched_getaffinity(0))
    Path("librosa").mkdir(exist_ok=True)
    threadpool_limits(1)
    save(paths[0])
    yield
    while True:
        with ProcessPoolExecutor(cores, get_context("fork")) as pool:
            list(pool.map(save, paths, chunksize=10))
        yield [1]


def features(front_end, options):
    return _fill_cache(front_end, [0], None)


def pitch(front_end, options):
    return _fill_cache(front_end, [2, -2], round(100 * options.scale))


def event_f1(argument, options):
    warnings.simplefilter("ignore")
    from sed_eval.sound_event import EventBasedMetrics

    truth, found = (pd.read_csv(f"{name}.tsv", sep="\t") for name in ("truth", 25))
    yield
    while True:
        files = {name: ([], []) for name in truth["filename"]}
        for place, table in enumerate((truth, found)):
            for event in table.to_dict("records"):
                files[event["filename"]][place].append(event)
        classes = sorted(set(truth["event_label"]))
        metrics = EventBasedMetrics(classes, t_collar=0.2, percentage_of_length=0.2)
        for pair in files.values():
            metrics.evaluate(*pair)
        yield 1, metrics.results_class_wise_average_metrics()["f_measure"]["f_measure"]
