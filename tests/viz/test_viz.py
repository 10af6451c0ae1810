"""Every figure, on the inputs that break figures."""

import io
import warnings
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import soundfile as sf
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from sed_nb.core.events import Labels, event_table
from sed_nb.core.user_error import UserError
from sed_nb.viz.clip import ClipPlot, clip_figure
from sed_nb.viz.clip.reasons import reasons
from sed_nb.viz.curves import history_figure
from sed_nb.viz.dataset import cooccurrence_figure, counts_figure, durations_figure
from sed_nb.viz.differences import differences_figure, paired
from sed_nb.viz.drawing.figures import Backdrop
from sed_nb.viz.drawing.sound import read_spectrogram
from sed_nb.viz.drawing.style import COLOURS
from sed_nb.viz.errors import boundaries_figure, causes_figure, confusion_figure
from sed_nb.viz.review.simulate import random_labels, simulate
from sed_nb.viz.scores import class_scores, psd_roc

AWKWARD = [r"$\frac{$", "_under", "<script>", "犬", "two\nlines", "100% & {x}", "long " * 30]
FIVE = ["Alarm", "Cat", "Dishes", "Dog", "Speech"]


def made(classes, clips=30, seconds=10, **options):
    return simulate(random_labels(clips, classes, seconds), classes, seconds, **options)


def weakened(review):
    labels = Labels("weak", review.labels.filenames, tags=review.labels.tags)
    return replace(review, labels=labels)


def deaf(review):
    return replace(review, decoder=review.decoder.changed(range(len(review.classes)), threshold=1))


CASES = {
    "one class": lambda: made(["Dog"]),
    "fifty classes": lambda: made([f"Sound number {i}" for i in range(50)], 100),
    "awkward names": lambda: replace(made(AWKWARD), caption=r"$\oops{$", name="_$^$"),
    "weak labels": lambda: weakened(made(FIVE)),
    "no detections": lambda: deaf(made(FIVE)),
    "no events": lambda: simulate(Labels.strong(event_table(), ["a.wav"]), FIVE, 0.01),
}


def all_figures(review):
    splits, classes = {"$x^$": review.labels}, review.classes
    columns = {f"exponent/{name}": [1.0, 1 + index / 9] for index, name in enumerate(classes)}
    history = pd.DataFrame({"step": [10, 20], "loss/weak": [0.7, 0.4]} | columns)
    results = clip_figure, class_scores, psd_roc, causes_figure, confusion_figure, boundaries_figure
    yield from (draw(review) for draw in results)
    for draw in (counts_figure, durations_figure, cooccurrence_figure):
        yield draw(splits, classes, review.caption)
    yield history_figure(history, classes, review.caption)
    yield differences_figure([review, deaf(review)])


def row_labels_overlap(ax):
    boxes = [label.get_window_extent() for label in ax.get_yticklabels() if label.get_text()]
    return any(a.overlaps(b) for a, b in zip(boxes, boxes[1:], strict=False))


@pytest.mark.parametrize("case", CASES)
def test_every_figure_is_drawn_captioned_and_legible(case):
    review = CASES[case]()
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # a missing glyph or a collapsed layout is only a warning
        for figure in all_figures(review):
            title, caption = (text.get_text() for text in figure.texts[:2])
            assert isinstance(figure, Figure) and figure.png()
            assert caption.replace(r"\$", "$") == review.caption, title
            assert not any(map(row_labels_overlap, figure.axes)), title
            drawn = figure.get_tightbbox()
            assert drawn.x0 > -0.02 and drawn.x1 < figure.get_figwidth() + 0.02, title


def test_names_reach_a_vector_file_as_they_were_written():
    file = io.StringIO()
    class_scores(made(["$5 or $6", "a_b^c"])).savefig(file, format="svg")
    assert ">$5 or $6<" in file.getvalue() and ">a_b^c<" in file.getvalue()


def test_a_class_keeps_its_colour_when_shown_alone():
    review, dog = made(FIVE), COLOURS[FIVE.index("Dog")]
    lines = clip_figure(review, classes=["Dog"]).axes[-2].lines
    colours = [
        lines[0].get_color(),
        class_scores(review).axes[0].patches[3].get_facecolor(),
        boundaries_figure(review, "Dog").axes[0].patches[0].get_facecolor(),
        next(x for x in psd_roc(review).axes[0].lines if "Dog" in x.get_label()).get_color(),
    ]
    assert {to_hex(colour) for colour in colours} == {dog}


def test_the_users_own_settings_change_nothing():
    review = made(FIVE)
    expected = clip_figure(review).png()
    with mpl.rc_context({"text.usetex": True, "font.size": 20, "axes.facecolor": "black"}):
        assert clip_figure(review).png() == expected


def test_a_repaint_looks_like_a_fresh_figure():
    review = made(FIVE)
    clip = review.select([review.example_filename()])
    changed = replace(clip, decoder=clip.decoder.changed(range(5), 0.8, 1.0, 0.7))
    plot = ClipPlot([clip], FIVE)
    backdrop = Backdrop(plot.figure)
    stale = backdrop.png(plot.paint)
    quick = backdrop.png(lambda: plot.paint([changed]))
    fresh = clip_figure(changed, classes=FIVE).png()
    stale, quick, fresh = (
        np.asarray(Image.open(io.BytesIO(p)), int) for p in (stale, quick, fresh)
    )
    # Where a moving line crosses a still one, which is on top may differ.
    assert (abs(quick - fresh) > 40).mean() < (abs(stale - fresh) > 40).mean() / 10


@pytest.mark.parametrize("seed", range(3))
def test_reasons_are_true(seed):
    """Undoing the stage that a reason blames brings back a detection, and only that stage."""
    review = made(FIVE, seed=seed, noise=1.5)
    review = replace(review, decoder=review.decoder.changed(range(5), window=0.8, gate=0.8))
    undone = {
        "reach only": (False, {"window": 0, "gate": 0}),
        "under the gate": (True, {"window": 0, "gate": 0}),
        "median filter": (True, {"window": 0}),
    }
    seen = set()
    for filename in review.labels.filenames:
        clip = review.select([filename])
        for event, reason in zip(clip.events.itertuples(), reasons(clip), strict=True):
            for phrase in (phrase for phrase in undone if phrase in reason):
                returns, change = undone[phrase]
                found = clip.decoder.changed(range(5), **change).decode(clip.predictions)
                found = found[found["event_label"] == event.event_label]
                overlap = found["offset"].clip(upper=event.offset) - found["onset"].clip(
                    event.onset
                )
                assert (overlap > 0.01).any() == returns, reason
                seen.add(phrase)
    assert seen == set(undone)


def test_the_margin_counts_the_windows_of_a_long_recording_that_pass_their_gate():
    clip = made(["Dog"], 1)
    scores, rows = clip.predictions, [0, 0, 0]
    windows = replace(
        scores,
        frame_scores=scores.frame_scores[rows],
        details={"attention": scores.details["attention"][rows]},
        clip_scores=np.float32([[0.9], [0.2], [0.4999]]),
        recording=np.array(rows),
        start=np.array([0, 250, 500]),
        durations=np.array([20.0]),
    )
    for span, text in {
        (0, 20): "1 of 3 ≥ 0.50",
        (0, 5): "0.90 ≥ 0.50",
        (15, 20): "0.499 < 0.50",
    }.items():
        figure = clip_figure(replace(clip, predictions=windows), span=span)
        assert text in [found.get_text() for found in figure.findobj(Text)]


def test_a_click_survives_in_an_hour_of_scores():
    labels = Labels.strong(event_table([("long.wav", 1800.0, 1800.4, "Dog")]))
    figure = clip_figure(simulate(labels, ["Dog"], 3600, noise=0.1))
    times, heights = figure.axes[-2].lines[0].get_data()
    assert len(times) < 2000 and np.ptp(heights) > 0.6
    assert abs(times[heights.argmin()] - 1800) < 5  # in a lane, the axis points down


@pytest.mark.parametrize("rate, samples", [(8000, 1), (16000, 0), (22050, 5000), (96000, 96000)])
def test_any_recording_has_a_spectrogram(tmp_path, rate, samples):
    sf.write(path := tmp_path / "a.wav", np.zeros((samples, 2)), rate)
    review = replace(made(FIVE, 1, max(0.02, samples / rate)), paths={"clip_0000.wav": path})
    assert clip_figure(review).axes[0].get_ylim()[1] == min(rate, 48000) / 2
    assert np.isfinite(read_spectrogram(path, 0, 1).decibels).all()


@pytest.mark.parametrize("content", [None, b"not audio"])
def test_lost_or_damaged_audio_is_said_so(tmp_path, content):
    path = tmp_path / "gone.wav"
    if content:
        path.write_bytes(content)
    figure = clip_figure(replace(made(FIVE, 1), paths={"clip_0000.wav": path}))
    assert any("gone.wav" in text.get_text() for text in figure.findobj(Text))


def test_mistakes_are_named():
    review = made(FIVE)
    with pytest.raises(UserError, match="Did you mean 'Dog'"):
        clip_figure(review, classes=["Dogg"])
    with pytest.raises(UserError, match="no recording called 'x.wav'"):
        clip_figure(review, "x.wav")
    with pytest.raises(UserError, match="lasts 10 s"):
        clip_figure(review, span=(20, 30))
    with pytest.raises(UserError, match="not scored on the same"):
        differences_figure([review, made(["Dog"])])


def test_runs_are_compared_on_the_recordings_that_they_share():
    review = made(FIVE)
    whole, part = paired([review, review.select(review.labels.filenames[:10])])
    assert whole.counts.table().equals(part.counts.table()) and "only the 10" in whole.caption
