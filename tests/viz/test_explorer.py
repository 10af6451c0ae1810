"""The explorer's views on a real run, driven through their controls."""

import io
import json
import shutil
from dataclasses import replace

import ipywidgets as w
import numpy as np
import papermill
import pytest
import soundfile as sf
from helpers import NOTEBOOKS

from sed_nb.core.events import Labels
from sed_nb.data.audio import read_audio
from sed_nb.scoring.metrics import evaluate
from sed_nb.training.run import Run
from sed_nb.viz import report
from sed_nb.viz.audio_view import AudioView
from sed_nb.viz.clip_view import ClipView
from sed_nb.viz.compare_view import CompareView
from sed_nb.viz.decoding_view import DecodingView, Rescorer
from sed_nb.viz.error_views import ClassView, ErrorView
from sed_nb.viz.method_views import AugmentationView, DataView
from sed_nb.viz.review import Review
from sed_nb.viz.review.simulate import random_labels, simulate

EXPLORE = NOTEBOOKS / "explore.ipynb"
HOSTILE = ["<img src=x>", r"$\frac{$", "All classes"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def widgets(root):
    yield root
    for child in getattr(root, "children", ()):
        yield from widgets(child)


def work_every_control(view):
    """Set each list and slider to its last value, and press each button that saves nothing."""
    for widget in list(widgets(view)):
        if isinstance(widget, w.SelectMultiple):
            widget.index = ()
            assert not view.error.value, widget
            widget.index = tuple(range(len(widget.options)))
        elif isinstance(widget, w.Select | w.Dropdown) and widget.options:
            widget.index = len(widget.options) - 1
        elif isinstance(widget, w.FloatSlider | w.IntSlider):
            widget.value = widget.max
        elif isinstance(widget, w.Button) and "Save" not in widget.description:
            widget.click()
        assert not view.error.value, widget
    for html in (widget for widget in widgets(view) if isinstance(widget, w.HTML)):
        assert "<img" not in html.value


def weakened(review):
    return replace(review, labels=Labels("weak", review.labels.filenames, tags=review.labels.tags))


@pytest.mark.parametrize("kind", [ClipView, ClassView, ErrorView, DecodingView])
@pytest.mark.parametrize("case", ["run", "weak labels, odd names and no audio"])
def test_every_control_works(kind, case, tiny_run):
    odd = weakened(simulate(random_labels(6, HOSTILE[:2], 10), HOSTILE, 10))
    work_every_control(kind(tiny_run if case == "run" else odd))


def test_a_search_that_finds_nothing_leaves_the_view_working(tiny_run):
    view = DecodingView(tiny_run, "validation")
    view.search.value = "no such clip"
    view.sliders["gate"].value = 0.33
    view.whole.click()
    view.zoom.value = 2
    assert not view.error.value and not view.player.sound
    view.search.value = "00003"
    assert view.picture.figure().texts[0].get_text() == "validation_00003.wav"


def test_an_event_is_played_from_its_own_samples(tiny_run):
    view = ClipView(tiny_run)
    view.events.index = len(view.events.options) - 1
    _, onset, offset = view.events.value
    played, rate = sf.read(io.BytesIO(view.player.sound))
    source = read_audio(tiny_run.split().paths[view.clip.value], rate)
    expected = source[round(max(0, onset - 0.15) * rate) :][: len(played)]
    assert np.corrcoef(played, expected)[0, 1] > 0.999
    assert len(played) >= (offset - onset) * rate - 1


@pytest.mark.parametrize("weak", [False, True])
def test_live_counts_equal_a_full_evaluation(weak):
    classes, rng = list("abcd"), np.random.default_rng(0)
    review = simulate(random_labels(40, classes, 10), classes, 10)
    review = replace(review, labels=review.labels.select(review.labels.filenames[::-1]))
    review = weakened(review) if weak else review
    rescore, decoder = Rescorer(review), review.decoder
    for _ in range(12):
        labels = rng.choice(4, rng.integers(1, 5), replace=False)
        decoder = decoder.changed(labels, *rng.uniform(0, 1, 3))
        expected = evaluate(review.labels, decoder.decode(review.predictions), classes)
        assert rescore(decoder).macro.f1 == expected["tagging_f1" if weak else "event_f1"]


@pytest.mark.parametrize("moved_on", ["tuning", "validation"])
def test_a_saved_run_is_marked_by_where_the_sliders_moved(tiny_run, moved_on):
    view = DecodingView(tiny_run)
    assert view.split.value == "tuning" and view.save.disabled
    view.split.value, view.chosen.value = moved_on, tiny_run.classes[1]
    view.sliders["threshold"].value = 0.31
    view.split.value = "validation"
    shown = view.score.value
    view.split.value = "tuning"
    view.save.click()

    saved = Run.open()
    assert saved.decoder == tiny_run.decoder.changed([1], threshold=0.31)
    assert ("tuned on these same" in saved.caption()) == (moved_on == "validation")
    assert f"Event F1 {saved.metrics['event_f1']:.3f}" in shown
    assert f"marked as tuned on {moved_on}" in view.message.value


def test_comparing_runs(tiny_run, project):
    assert "Choose another run" in CompareView(tiny_run).differences.figure().texts[-1].get_text()
    deaf = tiny_run.decoder.changed(range(len(tiny_run.classes)), threshold=1)
    tiny_run.with_decoder(deaf, "validation", project / "runs/deaf")
    view = CompareView(tiny_run)
    assert "tune_on" in view.settings.value and "seed" not in view.settings.value
    figure = view.differences.figure()
    change = 0 - tiny_run.metrics["event_f1"]  # which is never minus zero
    assert f"deaf: {change:+.3f}" in figure.axes[0].get_legend().texts[0].get_text()
    assert "tuned on these same" in figure.texts[1].get_text()
    titles = [ax.get_title("left") for ax in view.picture.figure().axes]
    assert {"tiny", "deaf"} <= set(titles)
    work_every_control(view)


def test_a_long_recording_shows_what_detect_finds_and_zooms_to_an_event(tiny_run, project):
    paths = tiny_run.split().paths.values()
    sf.write("long.flac", np.concatenate([read_audio(path, 16000) for path in paths]), 16000)
    view = AudioView(tiny_run, "long.flac")
    detected = tiny_run.detector.detect(project / "long.flac")
    shown = view.clips[0].estimate
    assert len(detected) and np.allclose(shown[["onset", "offset"]], detected[["onset", "offset"]])
    assert view.span == (0, 150) and "first 60 s" in view.note.value

    view.events.index = len(view.events.options) // 2
    _, onset, offset = view.events.value
    start, stop = view.span
    assert start <= onset < offset <= stop < start + 150
    assert view.picture.figure().axes[-1].get_xlim() == (start, stop) and not view.error.value


def test_an_upload_that_is_not_audio_is_named_and_kept_out_of_the_project(tiny_run, project):
    view = AudioView(tiny_run)
    message = {"upload": 1, "name": "../notes.wav", "size": 4, "start": 0}
    view.upload._handle_custom_msg(message, [memoryview(b"text")])
    assert "../notes.wav: cannot be read as audio" in view.error.value
    assert not list(project.iterdir())


@pytest.mark.parametrize("start, pieces", [(8, [b"late"]), (4, [])], ids=["lost", "unreadable"])
def test_an_upload_with_a_piece_missing_is_refused(tiny_run, start, pieces):
    view, message = AudioView(tiny_run), {"upload": 1, "name": "a.wav", "size": 12}
    view.upload._handle_custom_msg(message | {"start": 0}, [b"RIFF"])
    view.upload._handle_custom_msg(message | {"start": start}, pieces)
    assert "a.wav: the upload broke off" in view.error.value


def test_every_augmentation_can_be_shown(tiny_run):
    view = AugmentationView(tiny_run)
    for name in view.choice.options[1:]:
        before, view.choice.value = view.picture.image.value, name
        assert view.picture.image.value != before and not view.error.value


def test_a_run_that_was_moved_away_from_its_data_still_opens(tiny_run, demo, project):
    shutil.copytree(tiny_run.folder, project / "moved")
    for path in (project / "moved").rglob("*.json"):
        path.write_text(path.read_text().replace(demo.parent.name, "gone"))
    run = Run.open("moved")
    assert "no audio to play" in ClipView(run).note.value
    assert set(DataView(run).splits) == {"validation", "tuning"}
    assert "unlabelled" in DataView(tiny_run).splits
    assert AugmentationView(run).players[1].sound


def test_the_report_agrees_with_the_metrics_and_names_its_data(tiny_run):
    metrics, caption = tiny_run.metrics, tiny_run.caption()
    score = "{:.3f} ({:.3f} to {:.3f})".format(
        metrics["event_f1"], *metrics["intervals"]["event_f1"]
    )
    assert score in report.summary(tiny_run).data and caption in report.summary(tiny_run).data
    assert score in report.class_scores(tiny_run).texts[0].get_text()
    assert f"{metrics['psds2']:.3f}" in report.psd_roc(tiny_run).axes[1].get_title("left")
    assert report.example_clip(tiny_run).texts[1].get_text() == caption
    assert (
        report.learning_curves(tiny_run).texts[1].get_text().startswith(tiny_run.caption("tuning"))
    )
    assert Review.of(tiny_run).counts.macro.f1 == metrics["event_f1"]


def test_the_notebook_runs_under_papermill_and_keeps_its_pictures(tiny_run, project, forking):
    parameters = {"run_dir": str(tiny_run.folder)}
    papermill.execute_notebook(EXPLORE, "out.ipynb", parameters, progress_bar=False)
    cells = json.loads((project / "out.ipynb").read_text())["cells"]
    outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", ())]
    assert sum("application/vnd.jupyter.widget-view+json" in data for data in outputs) == 9
    assert sum("image/png" in data for data in outputs) == 8  # all but your own audio


def test_without_a_run_the_notebook_says_how_to_make_one(forking):
    with pytest.raises(papermill.PapermillExecutionError, match="train.ipynb"):
        papermill.execute_notebook(EXPLORE, "out.ipynb", progress_bar=False)
