"""The views, the players and Raven tables, far from the usual band and resolution."""

import io
from dataclasses import replace

import librosa
import numpy as np
import pytest
import soundfile as sf

from sed_nb.core.events import Labels, event_table
from sed_nb.core.grid import TimeGrid
from sed_nb.core.passband import Passband
from sed_nb.core.predictions import Predictions
from sed_nb.decoding.decoder import Decoder
from sed_nb.viz.clip import clip_figure
from sed_nb.viz.clip.reasons import reasons
from sed_nb.viz.decoding_view import DecodingView
from sed_nb.viz.drawing.sound import BANDS, read_spectrogram
from sed_nb.viz.method_views import AugmentationView
from sed_nb.viz.review import Review

CALLS = {  # the file's rate, the call's pitch, the resolution, the passband, and how it is played
    "rumble": (2000, 20, 0.64, Passband(12, 40, 1.0), 16, "16 times faster"),
    "bat": (384_000, 150_000, 0.0025, Passband(20e3, 190e3, 0.004), 1 / 16, "16 times slower"),
}


def one_call(folder, rate, hertz, hop, passband):
    """A call in frames 100 to 120 of 400, which is detected from frame 103."""
    times = np.arange(round(400 * hop * rate)) / rate
    envelope = np.sin(np.pi * (times / hop - 100).clip(0, 20) / 20)
    sf.write(folder / "a.wav", 0.3 * envelope * np.sin(2 * np.pi * hertz * times), rate)
    scores = np.zeros((1, 400, 1), np.float32)
    scores[0, 103:120] = 0.9
    first, grid = np.zeros(1, np.int64), TimeGrid(rate, round(hop * rate))
    about = ["a.wav"], np.array([400 * hop]), ["Call"], grid
    predictions = Predictions(scores, scores.max(1), first, first, *about)
    labels = Labels.strong(event_table([("a.wav", 100 * hop, 120 * hop, "Call")]))
    decoder, paths = Decoder((0.5,), (3 * hop,), (0.0,)), {"a.wav": folder / "a.wav"}
    return Review(predictions, decoder, labels.with_collar(2 * hop), paths, passband=passband)


@pytest.mark.parametrize("call", CALLS)
def test_a_call_is_seen_and_heard(tmp_path, call):
    rate, hertz, hop, passband, speed, words = CALLS[call]
    review = one_call(tmp_path, rate, hertz, hop, passband)
    picture = read_spectrogram(tmp_path / "a.wav", 0, 400 * hop, passband)
    row, column = np.unravel_index(picture.decibels.argmax(), picture.decibels.shape)
    centres = librosa.mel_frequencies(BANDS + 2, fmin=passband.low, fmax=passband.high)[1:-1]
    assert centres[row] == pytest.approx(hertz, rel=0.02)
    assert picture.edges[column] == pytest.approx(110 * hop, abs=hop)

    view, augmentation = DecodingView(review), AugmentationView(review)
    for ax in (view.plot.figure.axes[0], augmentation.picture.figure().axes[0]):
        assert ax.get_ylim() == pytest.approx(passband.band, rel=0.03)
    view.events.index = 0
    played, played_rate = sf.read(io.BytesIO(view.player.sound))
    heard = np.abs(np.fft.rfft(played)).argmax() * played_rate / len(played)
    assert heard == pytest.approx(hertz * speed, rel=0.01) and played_rate >= 8000
    assert words in view.note.value and words in augmentation.note.value

    window = view.sliders["window"]
    window.handle.value = 41
    assert view.decoder.windows == pytest.approx((41 * hop,)) and not view.error.value
    assert view.clips[0].estimate.empty and window.number.value == pytest.approx(41 * hop)


def test_short_times_keep_their_digits(tmp_path):
    review = one_call(tmp_path, 16_000, 4000, 0.002, Passband(2000, 7000, 0.004))
    assert reasons(review)[0].endswith("starts 0.006 s late (collar 0.004 s)")
    smoothed = replace(review, decoder=review.decoder.changed([0], window=0.082))
    assert reasons(smoothed)[0].endswith("for 0.034 s, which the 0.082 s median filter removes")
    assert DecodingView(review).zoom.options[-1] == ("0.05 s", 0.05)


def test_a_recording_that_ends_below_the_band_says_so(tmp_path):
    review = one_call(tmp_path, 16_000, 4000, 0.0025, Passband(20e3, 190e3, 0.004))
    assert (
        "Sampled at 16,000 Hz, it holds nothing" in clip_figure(review).axes[0].texts[0].get_text()
    )
