"""The waveform augmentations, measured on what they put out."""

import shutil
import subprocess

import numpy as np
import pytest
import soundfile as sf

from sed_nb.core.events import event_table
from sed_nb.data.augment import AUGMENTATIONS, Compress, PitchShift, Sound, TimeStretch, apply

VARIANTS = {variant.name: variant for own in AUGMENTATIONS.values() for variant in own}


def tone(hertz, seconds, rate):
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype("f4")


def frequency(waveform, rate):
    """From the first and last upward zero crossing of the middle half."""
    middle = waveform[len(waveform) // 4 : -len(waveform) // 4]
    [before] = np.nonzero((middle[:-1] < 0) & (middle[1:] >= 0))
    crossings = before - middle[before] / (middle[before + 1] - middle[before])
    return (len(crossings) - 1) * rate / (crossings[-1] - crossings[0])


@pytest.mark.parametrize("rate", [16000, 44100])
@pytest.mark.parametrize("hertz", [110, 440, 3000])
@pytest.mark.parametrize("semitones", [-2, -0.7, 0.3, 2])
def test_a_shifted_tone_is_within_a_cent(rate, hertz, semitones):
    original = tone(hertz, 1, rate)
    shifted = PitchShift(semitones).audio(original, rate)
    assert 12 * np.log2(frequency(shifted, rate) / hertz) == pytest.approx(semitones, abs=0.01)
    assert len(shifted) == len(original)
    assert shifted.std() == pytest.approx(original.std(), rel=0.05)


@pytest.mark.parametrize("speed", [0.8, 0.93, 1.2])
def test_a_stretched_tone_keeps_its_pitch(speed):
    stretched = TimeStretch(speed).audio(tone(440, 1, 16000), 16000)
    assert len(stretched) == round(16000 / speed)
    assert 1200 * np.log2(frequency(stretched, 16000) / 440) == pytest.approx(0, abs=1)


@pytest.mark.skipif(not shutil.which("sox"), reason="sox is not installed")
@pytest.mark.parametrize("rate", [16000, 44100])
def test_the_compressor_is_soxs_compand(tmp_path, rate):
    rng = np.random.default_rng(0)
    levels = np.repeat([-20, -45, -6, -30, -75, -75, -60, -12], rate)
    sound = (rng.uniform(-1, 1, len(levels)) * 10 ** (levels / 20)).astype("f4")
    sf.write(tmp_path / "in.wav", sound, rate, "FLOAT")
    curve = "-90,-90,-70,-55,-50,-35,-31,-31,-21,-21,0,-20"
    command = ["sox", "in.wav", "out.wav", "compand", "0.1,0.3", curve, "0", "0", "0.1"]
    subprocess.run(command, cwd=tmp_path, check=True)

    ours, theirs = Compress().audio(sound, rate), sf.read(tmp_path / "out.wav")[0]
    np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-6)
    assert not np.allclose(sound, theirs, rtol=0.5, atol=1e-6)


def bursts(seed, rate=16000):
    """Tones of two classes, far apart in pitch, that may overlap and reach the clip's ends."""
    rng = np.random.default_rng(seed)
    waveform, rows = np.zeros(rng.integers(3 * rate, 6 * rate), "f4"), []
    for label, hertz in {"Low": 500, "High": 4000}.items():
        grid = np.linspace(0, len(waveform), 12).astype(int)
        for start, stop in np.sort(rng.choice(grid, 6, replace=False)).reshape(3, 2):
            waveform[start:stop] += tone(hertz, (stop - start) / rate, rate)
            rows.append(("clip.wav", start / rate, stop / rate, label))
    return Sound(waveform, rate, event_table(rows))


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("seed", range(12))
def test_labels_move_with_the_audio(name, seed):
    """Beyond 30 ms from an onset or offset, a class is heard exactly where it is labelled."""
    sound, transform = bursts(seed), VARIANTS[name].draw(seed)
    untouched = sound.waveform.copy()
    changed = apply(transform, sound)
    assert np.array_equal(sound.waveform, untouched) and changed.waveform.dtype == np.float32
    assert changed.duration == pytest.approx(transform.duration(sound.duration), abs=1e-4)

    frames = changed.waveform[: len(changed.waveform) // 160 * 160].reshape(-1, 160)
    peaks = np.abs(np.fft.rfft(frames * np.hanning(160))) / 40  # amplitudes, 100 Hz apart
    times = (np.arange(len(frames)) + 0.5)[:, None] / 100
    edges = changed.events[["onset", "offset"]].to_numpy().ravel()
    seam = getattr(transform, "fraction", 0) * sound.duration  # a roll clicks where the ends meet
    clear = np.abs(times - [*edges, seam]).min(axis=1) > 0.03
    for label, band in {"Low": peaks[:, 2:10], "High": peaks[:, 30:50]}.items():
        own = changed.events[changed.events["event_label"] == label]
        labelled = ((own["onset"].values <= times) & (times < own["offset"].values)).any(axis=1)
        assert np.array_equal((band.max(axis=1) > 0.015)[clear], labelled[clear])
        assert labelled[clear].any()


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("samples", [0, 1, 800, 16000])
def test_silence_and_scraps_stay_silent(name, samples):
    silence = Sound(np.zeros(samples, "f4"), 16000, event_table())
    changed = apply(VARIANTS[name].draw(0), silence)
    assert not changed.waveform.any() and changed.events.empty


def test_uniform_variants_cover_their_range_and_names_are_unique():
    assert len(VARIANTS) == sum(map(len, AUGMENTATIONS.values()))
    for key, argument, low, high in [
        ("aps_uniform", "semitones", -2, 2),
        ("ats_uniform", "rate", 0.8, 1.2),
        ("atr", "fraction", 0.1, 0.9),
    ]:
        drawn = [getattr(AUGMENTATIONS[key][0].draw(seed), argument) for seed in range(400)]
        counts, _ = np.histogram(drawn, 4, (low, high))
        assert counts.sum() == 400 and counts.min() > 70
