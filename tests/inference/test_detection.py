"""A trained detector on recordings as they really come."""

import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile as sf
import soxr
from helpers.runs import evaluate_once

import sed_nb
from sed_nb.core.events import Labels
from sed_nb.core.user_error import UserError
from sed_nb.data.audio import read_audio
from sed_nb.scoring.metrics import evaluate


@pytest.fixture(scope="module")
def detector(tiny_run):
    return sed_nb.load(tiny_run.folder, "cpu")


@pytest.fixture(scope="module")
def waveform(demo):
    return np.concatenate([sf.read(p)[0] for p in sorted(demo.glob("audio/validation/*"))[:3]])[
        :400000
    ]


@pytest.mark.parametrize(
    ("suffix", "rate", "channels", "tolerance"),
    [
        ("wav", 96000, 6, 0.01),
        ("flac", 44100, 2, 0.01),
        ("ogg", 22050, 1, 0.05),
        ("mp3", 48000, 2, 0.05),
    ],
)
def test_format_rate_and_channels_do_not_matter(
    detector, waveform, tmp_path, suffix, rate, channels, tolerance
):
    sf.write(
        path := tmp_path / f"a.{suffix}",
        np.tile(soxr.resample(waveform, 16000, rate), (channels, 1)).T,
        rate,
    )
    found, expected = (
        detector.predict(path).timeline(),
        detector.predict(waveform, 16000).timeline(),
    )
    assert np.abs(found.values - expected.values).mean() < tolerance < expected.values.std()


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32", "float64"])
def test_integer_and_float_arrays_agree(detector, waveform, dtype):
    samples = waveform * (np.iinfo(dtype).max + 1 if "int" in dtype else 1)
    expected = detector.detect(waveform, 16000)
    assert len(expected) and detector.detect(samples.astype(dtype), 16000).equals(expected)


@pytest.mark.parametrize(
    "samples", [[], [0.5, -0.5] * 400, [0.0] * 8000, [0.0] * 500000, [0.25] * 200000]
)
def test_nothing_is_heard_in_silence_or_50_ms(detector, tmp_path, samples):
    eager = type(detector)(
        **vars(detector)
        | {"decoder": detector.decoder.changed(range(len(detector.classes)), 0, 0, 0)}
    )
    sf.write(tmp_path / "a.wav", samples, 16000)
    for events in (eager.detect(tmp_path / "a.wav"), eager.detect(np.array(samples), 16000)):
        assert events.empty and list(events) == ["onset", "offset", "event_label", "confidence"]


def test_a_file_that_breaks_halfway_gives_no_partial_events(detector, waveform, tmp_path):
    sf.write(tmp_path / "good.wav", waveform, 16000, "FLOAT")
    sf.write(tmp_path / "bad.wav", np.append(np.tile(waveform, 3), np.nan), 16000, "FLOAT")
    files, errors = {name: tmp_path / name for name in ["bad.wav", "good.wav"]}, {}
    events = detector.detect_files(files, on_error=errors.setdefault)
    assert set(events["filename"]) == {"good.wav"} and list(errors) == ["bad.wav"]
    with pytest.raises(UserError, match="bad.wav"):
        detector.detect(files["bad.wav"])


def test_a_long_file_streams_to_the_same_events_in_flat_memory(detector, waveform, tmp_path):
    peaks = []
    for repeats in (15, 45):
        sf.write(path := tmp_path / "long.wav", np.tile(waveform, repeats), 16000)
        tracemalloc.start()
        events = detector.detect(path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]
    whole = detector.decoder.decode(detector.predict(path)).drop(columns="filename")
    pd.testing.assert_frame_equal(events, whole)


def test_homebench_clips_score_alike_joined_and_one_by_one(shared, python, tmp_path):
    """360 clips as one hour, starting on a window's edge, 5 s later, and between two edges.

    A sound that fills its clip has both boundaries given away when the clips are apart, and none
    when they are joined. So events are compared in the other classes, and segments in all.
    Both kinds of gate are tried: on events, and on clips, as the default recipe has.
    """
    build = [python, shared / "homebench/build.py", tmp_path, "--scale", "0.06"]
    subprocess.run([*build, "--splits", "synthetic", "validation"], check=True)
    settings = {"recipe": "best", "members": 1, "front_end": "mel_40ms", "channels": "8,16,32,48"}
    settings |= {"steps": 250, "batch": "4,0,0", "learning_rate": 0.01}
    settings |= {"augment": "none", "dropout": 0, "dataset": tmp_path, "run_dir": tmp_path / "run"}
    with evaluate_once():
        run = sed_nb.train(**settings)
    detector, split = run.detector, run.split()
    labels = split.labels.select(split.labels.filenames[:360])
    filling = set(labels.events.query("offset - onset > 9.9")["event_label"])
    every_class = range(len(detector.classes))
    on_clips = replace(detector.decoder, gated="clips").changed(every_class, gate=0.6)
    decoders = [detector.decoder, on_clips, on_clips.changed(every_class, gate=0)]

    def scores(truth, predictions):
        """(decoders, 2): event F1 and segment F1."""
        results = [evaluate(truth, decoder.decode(predictions)) for decoder in decoders]
        events = [
            np.mean([row["event_f1"] for c, row in own["per_class"].items() if c not in filling])
            for own in results
        ]
        return np.c_[events, [own["segment_f1"] for own in results]]

    files = {name: split.paths[name] for name in labels.filenames}
    apart = scores(labels, split.predictions.select(labels.filenames))
    assert apart.min() > 0.1 and np.abs(apart[1] - apart[2]).max() > 0.04  # the clip gates matter

    clips = [sf.read(path, dtype="float32")[0] for path in files.values()]
    starts = labels.events["filename"].map({name: 10.0 * i for i, name in enumerate(files)})
    for lead in (0, 5, 2.3):
        found = detector.predict(np.concatenate([np.zeros(int(lead * 16000)), *clips]), 16000)
        times = {edge: labels.events[edge] + starts + lead for edge in ("onset", "offset")}
        truth = Labels.strong(labels.events.assign(filename="waveform", **times))
        assert np.abs(scores(truth, found) - apart).max() < 0.04


def test_a_variable_rate_mp3_decodes_without_glitches(tmp_path):
    time = np.arange(44100 * 30) / 44100
    tone = 0.3 * np.sin(2 * np.pi * 440 * time * (1 + time / 60))
    sf.write(
        path := tmp_path / "a.mp3", tone, 44100, bitrate_mode="VARIABLE", compression_level=0.5
    )
    whole = sf.read(path, dtype="float32")[0]
    assert np.abs(read_audio(path, 44100) - whole).max() < 1e-4
    assert np.abs(read_audio(path, 44100, 10, 10) - whole[441000:882000]).max() < 1e-4


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_read(detector, waveform, tmp_path):
    sf.write(tmp_path / "a.wav", waveform, 16000)
    expected = detector.detect(tmp_path / "a.wav")
    assert detector.detect((tmp_path / "a.wav").rename(tmp_path / "caf\udce9.wav")).equals(expected)
