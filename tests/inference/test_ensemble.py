"""Ensembles of real runs, from their saved scores to detection and the explorer."""

import json
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import papermill
import pytest
import soundfile as sf
from helpers import NOTEBOOKS
from helpers.runs import tiny
from scipy.ndimage import median_filter

import sed_nb
from sed_nb.cli.main import main
from sed_nb.core.events import event_table
from sed_nb.core.user_error import UserError
from sed_nb.data.audio import read_audio
from sed_nb.decoding.fusion import weighted_sum
from sed_nb.decoding.weights import search_weights, weight_grid
from sed_nb.viz import report
from sed_nb.viz.audio_view import AudioView
from sed_nb.viz.clip_view import ClipView
from sed_nb.viz.compare_view import CompareView
from sed_nb.viz.decoding_view import DecodingView
from sed_nb.viz.error_views import ClassView, ErrorView
from sed_nb.viz.method_views import AugmentationView, DataView
from sed_nb.viz.review import Review
from sed_nb.viz.review.simulate import random_labels, simulate

NOTEBOOK = NOTEBOOKS / "ensemble.ipynb"
BRIEF = {"steps": 2, "batch": "2,0,0", "augment": "none", "decoding": "paper"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("members")


@pytest.fixture(scope="module")
def seeds(demo, folder):
    """Two runs that differ only in seed."""
    settings = BRIEF | {"dataset": demo, "channels": "4,4,8"}
    return [sed_nb.train(**settings, seed=n, run_dir=folder / f"<i>seed {n}") for n in (1, 2)]


@pytest.fixture(scope="module")
def unlike(demo, folder):
    """Another recipe, sample rate, frame rate and clip length than the others have."""
    settings = {"recipe": "mean_teacher", "front_end": "huang", "clip_seconds": 3.7}
    return sed_nb.train(
        **BRIEF, **settings, channels="2,4,4,4", dataset=demo, run_dir=folder / "unlike"
    )


@pytest.fixture(scope="module")
def nested(tiny_run, unlike, folder):
    """An ensemble with another among its members, moved after its members were deleted."""
    copies = [shutil.copytree(r.folder, folder / "gone" / r.name) for r in (tiny_run, unlike)]
    inner = sed_nb.fuse(copies, folder / "gone/inner", method="median", weights="3,1")
    outer = sed_nb.fuse([inner, copies[0]], folder / "gone/outer", weights="per_class")
    outer.folder.rename(folder / "outer")
    shutil.rmtree(folder / "gone")
    return sed_nb.open_run(folder / "outer")


def edited(run, name, change):
    """A copy of a run with a `change` made to one of its JSON files."""
    copy = Path(shutil.copytree(run.folder, "edited"))
    change(content := json.loads((copy / name).read_text()))
    (copy / name).write_text(json.dumps(content))
    return copy


def test_runs_that_differ_in_seed_share_their_tuning_clips(seeds):
    first, second = (run.split("tuning") for run in seeds)
    assert seeds[0].data["digests"] == seeds[1].data["digests"]
    assert first.labels.filenames == second.labels.filenames
    assert not np.allclose(first.predictions.frame_scores, second.predictions.frame_scores)


def test_huangs_sum_weighs_frames_and_gates_alike(seeds):
    run = sed_nb.fuse(seeds, weights=[1, 3])
    fused, first, second = (r.split().predictions for r in (run, *seeds))
    for name in ("frame_scores", "clip_scores"):
        expected = 0.25 * getattr(first, name) + 0.75 * getattr(second, name)
        assert np.allclose(getattr(fused, name), expected, atol=1e-6)
    assert run.decoder == seeds[0].decoder and run.settings["decoding"] == "paper"
    assert "&lt;i&gt;seed 1" in report.summary(run).data


def test_lius_fusion_filters_first_and_s4_is_the_mean_of_two(tiny_run, seeds):
    def filtered(run):
        scores, decoder = run.split().predictions, run.decoder
        gated = scores.frame_scores * (scores.clip_scores >= decoder.gates)[:, None]
        for label, window in enumerate(scores.grid.length(decoder.windows)):
            for clip in [*gated] * decoder.passes:
                clip[:, label] = median_filter(clip[:, label], window)
        return gated

    members, options = [tiny_run, seeds[0]], {"method": "median", "decoding": "paper"}
    s2, s3 = (sed_nb.fuse(members, weights=w, **options) for w in ("9,1", "7,3"))
    s4 = sed_nb.fuse([s2, s3])
    expected = 0.8 * filtered(tiny_run) + 0.2 * filtered(seeds[0])
    assert np.allclose(s4.split().predictions.frame_scores, expected, atol=1e-6)
    assert set(s4.decoder.thresholds) == {0.5} and not any(s4.decoder.windows + s4.decoder.gates)


def test_metrics_are_what_detect_and_evaluate_give(nested, demo, capsys):
    assert main(["detect", str(nested.folder), str(demo / "audio/validation")]) == 0
    Path("found.tsv").write_text(found := capsys.readouterr().out)
    assert found == (nested.folder / "validation/detections.tsv").read_text()
    main(["evaluate", str(demo / "metadata/validation/validation.tsv"), "found.tsv", "--json"])
    scores = json.loads(capsys.readouterr().out)
    assert scores.items() <= nested.metrics.items() and scores["event_f1"] > 0
    assert nested.metrics["train_clips_per_second"] > 0


def test_an_unreadable_file_is_reported_once_and_costs_no_other(nested, demo):
    good = min(demo.glob("audio/validation/*.wav"))
    Path("text.wav").write_text("not audio")
    sf.write("half.wav", np.append(np.zeros(2**20 + 9), np.nan), 44100, "FLOAT")
    files = {"text": Path("text.wav"), "a": good, "half": Path("half.wav"), "b": good}
    errors = []
    events = nested.detector.detect_files(files, on_error=lambda name, _: errors.append(name))
    assert sorted(errors) == ["half", "text"] and set(events["filename"]) == {"a", "b"}
    with pytest.raises(UserError, match="half.wav"):
        nested.detector.detect("half.wav")
    assert all(nested.detector.detect(np.zeros(n), 16000).empty for n in (0, 800, 48000))


def test_a_long_file_streams_to_the_same_events_in_flat_memory(seeds, demo):
    detector = sed_nb.fuse(seeds, method="median").detector
    detector = replace(detector, decoder=detector.decoder.changed([0], threshold=0.01))
    clip, peaks = read_audio(min(demo.glob("audio/validation/*.wav")), 16000), []
    for repeats in (35, 70):
        sf.write("long.wav", np.tile(clip, repeats), 16000)
        tracemalloc.start()
        events = detector.detect("long.wav")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0] and len(events)
    whole = detector.decoder.decode(detector.predict("long.wav")).drop(columns="filename")
    pd.testing.assert_frame_equal(events, whole)


def test_fusing_needs_no_pytorch_and_no_audio(seeds):
    copies = [shutil.copytree(run.folder, f"copy{n}") for n, run in enumerate(seeds)]
    for path in Path().glob("copy*/*/recordings.json"):
        path.write_text(path.read_text().replace("/audio/", "/gone/"))
    code = f"import sys, sed_nb; sed_nb.fuse({copies}); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_member_that_was_trained_on_the_tuning_clips_is_refused(seeds, nested, demo):
    leaky = sed_nb.train(**BRIEF, dataset=demo, channels="4,4,8", tune_on="validation")
    for other in (seeds[0], nested):
        with pytest.raises(UserError, match=f"clips of {leaky.name} overlap the tuning clips"):
            sed_nb.fuse([other, leaky], "refused")
    assert not Path("refused").exists()
    papers = sed_nb.fuse([seeds[0], leaky], tune_on="validation")
    assert "tuned on these same recordings" in papers.caption() and papers.splits == ["validation"]
    with pytest.raises(UserError, match="overlap the tuning clips"):
        sed_nb.fuse([papers, seeds[1]])


def leak_validation(data):
    data["digests"]["strongly labelled"].append(data["digests"]["validation"][0])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("data.json", lambda data: data["classes"].append("Owl"), "only edited has Owl"),
        ("data.json", leak_validation, "edited overlap the validation clips .* on 1 of"),
        ("data.json", lambda data: data["digests"]["tuning"].pop(), "different tuning recordings"),
        ("validation/recordings.json", lambda r: r["events"].pop(), "different validation labels"),
        ("config.json", lambda c: c.update(tune_on="validation"), "edited was tuned on the valid"),
    ],
)
def test_members_that_do_not_match_are_refused(seeds, name, change, message):
    with pytest.raises(UserError, match=message):
        sed_nb.fuse([seeds[0], edited(seeds[1], name, change)])
    assert not Path("runs").exists()


def test_mistakes_are_named_and_no_run_is_overwritten(seeds):
    run = sed_nb.fuse(seeds, "both")
    written = (run.folder / "metrics.json").stat().st_mtime_ns
    retuned = edited(seeds[1], "decoder.json", lambda decoder: decoder.update(passes=1))
    for runs, options, message in [
        (seeds[:1], {}, "two runs or more"),
        (seeds + seeds, {}, "given twice"),
        ([seeds[0], "nowhere"], {}, "nowhere: holds no run"),
        (seeds, {"method": "medain"}, "Did you mean 'median'"),
        (seeds, {"weights": "2,-1"}, "none negative"),
        (seeds, {"weights": "nan,1"}, "Give 2 numbers"),
        (seeds, {"run_dir": seeds[0].folder}, "in a member's folder"),
        (seeds, {"run_dir": "both", "method": "median"}, "method is sum, not median"),
        ([seeds[0], retuned.rename(seeds[1].name)], {"run_dir": "both"}, "of other runs"),
        ([seeds[0], "both/members/2"], {}, "an ensemble's copy"),
    ]:
        with pytest.raises(UserError, match=message):
            sed_nb.fuse(runs, **options)
    assert sed_nb.fuse(seeds, "both") == run
    assert sed_nb.fuse(seeds[0].folder.parent.glob("*seed *"), "both") == run
    assert (run.folder / "metrics.json").stat().st_mtime_ns == written


def test_weak_labels_are_enough(few):
    rows = f"mine,train,weak,{few}/audio/train/weak,{few}/metadata/train/weak.tsv"
    Path("mine.csv").write_text(f"dataset,split,kind,audio,labels\n{rows}\n")
    settings = BRIEF | {"dataset": "mine.csv", "batch": "0,2,0", "channels": "4,4,8"}
    members = [sed_nb.train(**settings, clip_seconds=2, seed=seed) for seed in (0, 1)]
    run = sed_nb.fuse(members, weights="per_class", decoding="tuned")
    assert run.metrics["event_f1"] is None and run.metrics["tagging_f1"] is not None
    assert run.metrics["members"][members[0].name]["f1"] == members[0].metrics["tagging_f1"]
    assert report.member_scores(run).axes[0].get_title("left") == "Tagging F1"


@pytest.mark.parametrize("kind", ["strong", "weak"])
def test_the_search_finds_a_member_that_guesses(kind):
    classes = list("abcdefgh")
    truth, other = (random_labels(65, classes, 3, seed) for seed in (0, 9))
    good, guessing = (simulate(labels, classes, 3) for labels in (truth, other))
    labels = truth if kind == "strong" else replace(truth, kind="weak", events=event_table())
    members = [good.predictions, guessing.predictions]
    weights = search_weights(labels, members, good.decoder, per_class=False)
    assert (weights == weights[:, :1]).all() and weights[0, 0] > 0.55


def test_the_search_fits_less_noise_than_the_best_point_of_its_grid():
    """The members are equally good, so whatever moves the weights is noise."""
    classes, grid = list("abcdefgh"), weight_grid(4)
    labels = random_labels(365, classes, 3)
    reviews = [simulate(labels, classes, 3, seed, noise=2) for seed in range(4)]
    few, rest = (
        [review.select(names) for review in reviews]
        for names in (labels.filenames[:65], labels.filenames[65:])
    )

    def f1(part, weights):
        fused = weighted_sum([review.predictions for review in part], weights)
        return replace(part[0], predictions=fused).counts.f1

    best = grid[np.argmax([f1(few, weights) for weights in grid], 0)].T
    guarded = search_weights(few[0].labels, [r.predictions for r in few], few[0].decoder, True)
    equal, guarded, best = (f1(rest, weights).mean() for weights in (grid[0], guarded, best))
    assert best < equal and equal - guarded < (equal - best) / 2


def test_it_opens_in_the_report_and_in_every_view(nested, tiny_run, demo):
    scores, weights = report.member_scores(nested).axes
    shown = [[text.get_text() for text in ax.texts] for ax in (scores, weights)]
    assert shown[0][-2:] == [f"{run.metrics['event_f1']:.2f}" for run in (tiny_run, nested)]
    assert shown[1][:-2] == [f"{weight:.2f}" for weight in nested.fusion.matrix.T.ravel()]
    assert report.member_scores(tiny_run) is None and report.learning_curves(nested).axes
    assert "Member tiny" in [ax.get_title("left") for ax in report.example_clip(nested).axes]

    for view in (ClipView, ClassView, ErrorView, DecodingView, DataView, AugmentationView):
        assert not view(nested).error.value
    assert CompareView(nested, tiny_run).differences.figure().axes
    assert "Detected" in AudioView(nested, min(demo.glob("audio/validation/*.wav"))).status.value

    stricter = nested.decoder.changed([0], threshold=0.99)
    retuned = nested.with_decoder(stricter, "tuning")
    assert retuned.detector.decoder == stricter and retuned.fusion == nested.fusion


def test_the_best_recipe_fuses_with_its_own_decoding_and_opens(few):
    members = [sed_nb.train(**tiny(few, "best", decoding="nudged", seed=seed)) for seed in (0, 1)]
    run = sed_nb.fuse(members)
    assert run.settings["decoding"] == "nudged"
    assert sed_nb.fuse([members[0], sed_nb.train(**tiny(few))]).settings["decoding"] == "tuned"
    for own in (members[0], run):
        assert report.learning_curves(own).axes and "nudged" in report.summary(own).data
        assert not ClipView(own).error.value and not DecodingView(own).error.value


def test_a_score_just_under_its_gate_is_not_printed_as_equal(seeds):
    review = Review.of(seeds[0])
    clips = np.full_like(review.predictions.clip_scores, 0.349)
    review = replace(
        review,
        predictions=replace(review.predictions, clip_scores=clips),
        decoder=review.decoder.changed(range(len(review.classes)), gate=0.35),
    )
    texts = {text.get_text() for ax in report.example_clip(review).axes for text in ax.texts}
    assert "0.349 < 0.35" in texts


def test_the_notebook_leaves_a_run_and_a_report(tiny_run, unlike, forking):
    given = {"runs": f"{tiny_run.folder},{unlike.folder}", "run_dir": "new", "weights": "2,1"}
    papermill.execute_notebook(NOTEBOOK, "out.ipynb", given, progress_bar=False)
    assert np.allclose(sed_nb.open_run("new").fusion.matrix.T, [2 / 3, 1 / 3])
    cells = json.loads(Path("out.ipynb").read_text("utf-8"))["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 4
