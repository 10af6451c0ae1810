"""The users' notebooks in JupyterLab, driven through Chromium as a person would drive them."""

import json
import re
import shutil
import signal

import numpy as np
import pytest
import soundfile as sf
from helpers import NOTEBOOKS
from helpers.browser import (
    CHROMIUM,
    browsing,
    changing,
    choose,
    errors,
    menu,
    pixels,
    run_all,
    run_cell,
    slide,
    type_number,
    upload,
    view,
)
from helpers.runs import evaluate_every
from playwright.sync_api import expect

from sed_nb.data.audio import read_audio
from sed_nb.decoding.decoder import Decoder
from sed_nb.scoring.metrics import evaluate
from sed_nb.training.run import Run
from sed_nb.training.train import train
from sed_nb.viz.review import Review

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="module")
def open_notebook(project, python):
    with browsing(project, python) as open_notebook:
        yield open_notebook


@pytest.fixture(scope="module")
def newest(tiny_run, project):
    """The second of two runs. It is tuned on validation, and no setting lies on a slider's step."""
    tiny_run.with_decoder(tiny_run.decoder, "tuning", project / "runs/older")
    odd = np.arange(len(tiny_run.classes)) * 0.021 + [[0.304], [0.205], [0.403]]
    decoder = Decoder(*map(tuple, odd.round(3).tolist()))
    return tiny_run.with_decoder(decoder, "validation", project / "runs/newest")


@pytest.fixture(scope="module")
def explorer(newest, project, open_notebook):
    shutil.copy(NOTEBOOKS / "explore.ipynb", project)
    run_all(page := open_notebook("explore"))
    assert not errors(page)
    expect(view(page, "PoolingView").locator("img")).to_be_visible()
    return page


@pytest.fixture
def page(explorer):
    yield explorer
    assert not errors(explorer)


@pytest.fixture
def decoding(page):
    """The view of live decoding, reset afterwards."""
    yield (decoding := view(page, "DecodingView"))
    decoding.get_by_role("button", name="Reset").click()
    expect(decoding).to_contain_text("+0.000 from the saved decoder")
    expect(decoding.get_by_role("button", name="Save as a new run")).to_be_disabled()


def catch_up(decoding):
    """Visit the other split and return. The kernel has then answered all that was done before."""
    for split in ("validation", "tuning"):
        choose(decoding.locator(".sed-nb-split"), split)
        expect(decoding.locator(".sed-nb-score")).to_contain_text(f"; {split}, ")


def detected(name, events):
    """What the view says of a table of events, with its classes in any order."""
    counts = events["event_label"].value_counts()
    parts = "".join(rf"(?=.* {count} × {label}\b)" for label, count in counts.items())
    assert parts
    return re.compile(rf"{re.escape(name)}\. Detected:{parts}[^×]*(×[^×]*){{{len(counts)}}}$")


def test_it_opens_the_newest_run_and_draws_every_view(page):
    expect(page.get_by_text("Run newest")).to_be_visible()
    for name in ("Clip", "Class", "Error", "Decoding", "Compare", "Data", "Augmentation"):
        assert pixels(view(page, f"{name}View").locator("img").first)


def test_looking_at_classes_changes_nothing_and_a_move_changes_one_setting(decoding, newest):
    for name in [*newest.classes, "All classes", newest.classes[1]]:  # faster than it can draw
        choose(decoding.locator(".sed-nb-class"), name)
    catch_up(decoding)
    expect(decoding).to_contain_text("+0.000 from the saved decoder")
    expect(save := decoding.get_by_role("button", name="Save as a new run")).to_be_disabled()
    expect(decoding.locator(".sed-nb-window input")).to_have_value("0.226")

    type_number(decoding.locator(".sed-nb-threshold"), 0.615)
    save.click()
    folder = re.search("Saved in (.*), marked", decoding.get_by_text("Saved in").inner_text())[1]
    assert Run.open(folder).decoder == newest.decoder.changed([1], threshold=0.615)
    choose(decoding.locator(".sed-nb-class"), "All classes")


def test_a_decoder_is_saved_once_and_said_to_be_only_while_it_is_shown(page, decoding, project):
    score, bars = decoding.locator(".sed-nb-score"), decoding.locator(".sed-nb-live-scores")
    before, runs = re.search(r"F1 \d\.\d+", score.inner_text())[0], set(project.glob("runs/*"))
    with changing(decoding.locator("img.sed-nb-clip"), bars):
        slide(page, decoding.locator(".sed-nb-threshold"), 0.99)
    expect(score).not_to_contain_text(before)

    decoding.get_by_role("button", name="Save as a new run").dblclick()
    expect(decoding).to_contain_text("marked as tuned on validation")  # as the run already was
    catch_up(decoding)
    assert len(set(project.glob("runs/*")) - runs) == 1
    slide(page, decoding.locator(".sed-nb-gate"), 0.1)
    expect(decoding).not_to_contain_text("Saved in")


def test_a_double_click_saves_one_figure(decoding, project):
    decoding.get_by_role("button", name="Save PDF").dblclick()
    expect(decoding).to_contain_text("clip-1.pdf")
    catch_up(decoding)
    assert [path.name for path in project.glob("figures/*")] == ["clip-1.pdf"]


def test_picking_a_class_opens_its_worst_clip(page, newest):
    review = Review.of(newest)
    worst = {name: review.worst(name).index[0] for name in review.classes}
    classes = view(page, "ClassView")
    clips = classes.locator(".sed-nb-clips")
    before = clips.inner_text()
    shown = clips.locator("option").first.inner_text()
    other = next(name for name, filename in worst.items() if filename not in shown)
    with changing(classes.locator(".sed-nb-class-scores"), classes.locator("img.sed-nb-clip")):
        choose(classes.locator(".sed-nb-class"), other)
    expect(clips).not_to_have_text(before, use_inner_text=True)
    with changing(classes.locator("img.sed-nb-clip")):
        clips.locator("select").select_option(index=1)


def test_picking_an_event_plays_it(page):
    clip = view(page, "ClipView")
    events = clip.locator(".sed-nb-events")
    onset, offset = map(float, re.findall(r"\d+\.\d+", events.inner_text())[:2])
    with changing(clip.locator("img.sed-nb-clip")):
        events.locator("option").first.click()
    audio = clip.locator("audio[autoplay]")
    page.wait_for_function("audio => audio.currentTime > 0", arg=audio.element_handle())
    assert audio.evaluate("audio => audio.duration") == pytest.approx(offset - onset, abs=0.32)


def test_every_class_can_be_deselected(page):
    clip = view(page, "ClipView")
    with changing(picture := clip.locator("img.sed-nb-clip")):
        clip.locator(".sed-nb-shown select").select_option([])
    with changing(picture):
        clip.locator(".sed-nb-events option").last.click()


def test_only_clips_with_errors_are_listed_as_such(page):
    source = """
import numpy as np
from sed_nb.core.events import Labels, event_table
from sed_nb.viz.review.simulate import simulate

labels = Labels.strong(event_table([("found", 1, 2, "Dog"), ("lost", 5, 6, "Dog")]))
review = simulate(labels, ["Dog"], 10)
review.predictions.frame_scores[..., 0] = np.arange(500) // 50 == 1
review.predictions.clip_scores[:] = 1
ErrorView(review)"""
    choose((causes := run_cell(page, source)).locator(".sed-nb-class"), "Dog")
    expect(causes.locator(".sed-nb-clips option")).to_have_text([re.compile("lost")])


def test_a_gate_is_explained_by_each_events_own_confidence(page):
    source = """
import numpy as np
from sed_nb.core.events import Labels, event_table
from sed_nb.decoding.decoder import Decoder
from sed_nb.viz.review import Review
from sed_nb.viz.review.simulate import simulate

labels = Labels.strong(event_table([("a", 1, 2, "Dog"), ("a", 5, 6, "Dog")]))
scores = simulate(labels, ["Dog"], 10).predictions
scores.frame_scores[0, :, 0] = np.repeat([0, 0.9, 0, 0, 0, 0.648, 0, 0, 0, 0], 50)
close = ClipView(Review(scores, Decoder((0.5,), (0.1,), (0.65,), gated="events"), labels))
print([text.get_text() for ax in close.picture.figure().axes for text in ax.texts])
close"""
    output = run_cell(page, source)
    expect(output).to_contain_text("the confidence 0.648 is under the gate 0.65")
    expect(output).to_contain_text("'1 of 2 ≥ 0.65'")
    expect(output).to_contain_text("'0.648 < 0.65'")


def test_a_wrong_path_is_explained_and_an_upload_is_detected(page, demo):
    own = view(page, "AudioView")
    own.locator(".sed-nb-path input").fill("<b>nowhere</b>.wav")
    page.keyboard.press("Enter")
    expect(own.get_by_role("alert")).to_contain_text("<b>nowhere</b>.wav: no such file")

    upload(own, min(demo.glob("audio/validation/*.wav")))
    expect(own).to_contain_text("Detected:")
    expect(own.get_by_role("alert")).to_have_count(0)
    with changing(own.locator("img.sed-nb-clip")):
        choose(own.locator(".sed-nb-zoom"), "2 s")


def test_a_large_upload_is_detected_and_a_failed_one_leaves_no_result(page, newest, tmp_path):
    own, clips = view(page, "AudioView"), list(newest.split().paths.values())
    sound = np.concatenate([read_audio(path, 96000) for path in clips[:4]])
    sf.write(large := tmp_path / "large.wav", np.stack([sound, sound], 1), 96000, "FLOAT")
    assert large.stat().st_size > 25e6
    expected = detected(large.name, newest.detector.detect(large))
    for content in (b"", b"not audio"):
        upload(own, large)
        expect(own.get_by_text(expected)).to_be_visible()
        (notes := tmp_path / f"{len(content)} bytes.wav").write_bytes(content)
        upload(own, notes)
        expect(own.get_by_role("alert")).to_contain_text(re.compile(f"^{notes.name}: "))
        expect(own).not_to_contain_text("Detected")
        expect(own.locator("img.sed-nb-clip")).to_be_hidden()
    upload(own, clips[0])
    expect(own.locator("img.sed-nb-clip")).to_be_visible()


def test_an_open_run_is_untouched_by_further_training(page, few, project, monkeypatch):
    evaluate_every(10, monkeypatch)
    folder, path = project / "resumed", min(few.glob("audio/validation/*.wav"))
    settings = {
        "dataset": few,
        "run_dir": folder,
        "steps": 20,
        "clip_seconds": 2,
        "batch": "4,2,2",
        "channels": "8,16,32",
    }
    early = train(settings, on_history=lambda _: signal.raise_signal(signal.SIGINT))
    assert early.metrics["interrupted"]
    expected = early.detector.predict(path).frame_scores.sum()
    own = run_cell(page, "early = AudioView(Run.open('resumed'))\nearly")
    finished = train(settings).detector.predict(path).frame_scores.sum()
    assert finished != pytest.approx(expected, rel=1e-3)

    upload(own, path)
    expect(own).to_contain_text("Detected:")
    shown = run_cell(
        page, "[clip] = early.clips\nprint(clip.predictions.frame_scores.sum(), clip.decoder)"
    )
    expect(shown).to_contain_text(str(early.decoder))
    assert float(shown.inner_text().split()[0]) == pytest.approx(expected, rel=1e-4)


@pytest.fixture(scope="module")
def tour(project, open_notebook):
    """The tour, with less data and less training, after Run All Cells."""
    text = (NOTEBOOKS / "index.ipynb").read_text("utf-8")
    smaller = {
        "scale=0.1": "scale=0.005",
        "8,16,32,64": "4,8,8,16",
        "4,4,2": "2,2,1",
        r"steps\": 400": r"clip_seconds\": 3, \"steps\": 60",
    }
    for full, less in smaller.items():
        assert full in text
        text = text.replace(full, less)
    (project / "index.ipynb").write_text(text, "utf-8")
    run_all(page := open_notebook("index"))
    assert not errors(page)
    return page


def test_any_cell_of_the_tour_can_be_run_again(tour):
    for source in ("ensure_demo(", ".detect(", "sed_nb.train(", "assert list(events)", ".detect("):
        output = run_cell(tour, source)
        assert not errors(output), source
    expect(output).to_contain_text("event_label")


def test_the_learning_curve_ends_at_the_runs_own_score(tour):
    source = """
import json
curves = report.learning_curves(run)
panel = curves.axes[1]
ends = zip(panel.get_legend().texts, panel.lines)
print(json.dumps({name.get_text(): line.get_ydata()[-1] for name, line in ends}), run.folder, sep="\\n")
curves"""
    output = run_cell(tour, source)
    assert pixels(output.locator("img"))
    ends, folder = output.locator("pre").inner_text().splitlines()
    ends, run = json.loads(ends), Run.open(folder)
    scored = run.split("tuning")
    tuning = evaluate(scored.labels, run.decoder.decode(scored.predictions), run.classes)[
        "event_f1"
    ]
    assert ends["Event F1, tuned decoder"] == pytest.approx(tuning, abs=0.01)
    assert ends["Event F1, untuned decoder"] == run.history["tuning/event_f1"].iloc[-1]
    for split, score in {"tuning": tuning, "validation": run.metrics["event_f1"]}.items():
        assert ends[f"Final event F1, {split}: {score:.2f}"] == pytest.approx(score)


def test_an_interrupt_is_acknowledged_and_a_second_spoils_no_later_bar(tour):
    # The only evaluation is the one after the first interrupt. It lasts until the second.
    source = """
import time
from sed_nb.core.progress import progress
from sed_nb.training.train import train
from sed_nb.viz.review import Review

def wait(history):
    ticks = iter(progress(range(10**6), "Waiting"))
    for _ in ticks:
        time.sleep(0.05)

long = {"recipe": "best", "members": 1, "steps": "auto", "minutes": 600}
train(small | long | {"dataset": data, "run_dir": Path(scratch.name, "stopped")}, wait)"""
    output = run_cell(tour, source, wait=False)
    expect(output).to_contain_text(re.compile(r"step \d"))
    menu(tour, "Kernel", "kernelmenu:interrupt")
    expect(output).to_contain_text("Interrupted: saving and scoring the run")
    expect(output).to_contain_text("Waiting")
    menu(tour, "Kernel", "kernelmenu:interrupt")
    expect(output).to_contain_text("KeyboardInterrupt")

    output = run_cell(tour, "for _ in progress(range(20), 'Later'):\n    time.sleep(0.1)")
    expect(output).to_contain_text("20/20")
    assert re.fullmatch(r"Later: 100%[^\n]*\]\s*", output.inner_text())


def test_a_mistaken_setting_shows_as_its_message_alone(tour):
    output = run_cell(tour, "sed_nb.train(aux='gapp')")
    message = "Unknown aux 'gapp'. Did you mean 'gap'? The choices are: none, gap, gmp."
    expect(output).to_have_text(message)
