"""Runs that earlier releases saved still open whole, and the papers' recipes train as they did.

Each release is taken from the git history, and trains small runs.
"""

import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from helpers.runs import SYNTHETIC, tiny, weights

import sed_nb
from sed_nb.scoring.metrics import evaluate
from sed_nb.training.separation import SeparatorRun
from sed_nb.viz import report

FIRST = "b367c95ee24bbf9ba0756bfac4ca62383be9c0ea"
SECOND = "79880b67351b369b42d6a3199fc502e97b40b6ed"
CLIP, STEPS = "validation_00000.wav", 12
TRAIN = """
import os, sed_nb
assert sed_nb.__file__.startswith(os.getcwd())
for name, settings in RUNS.items():
    sed_nb.train(**settings, run_dir=name)
"""
# What the first release could not do.
COMBINE = """
import numpy, signal
from sed_nb.training import loop
from sed_nb.training.separation import train_separator
from sed_nb.training.train import train

run = sed_nb.open_run("barely_trained")  # which detects something if half of its scores pass
middle = float(numpy.median(run.split().predictions.frame_scores))
run.with_decoder(run.decoder.changed([0, 1], middle, gate=middle), "tuning", "best")
sed_nb.fuse(["guided", "mean_teacher"], "ensemble")
train_separator({"dataset": RUNS["guided"]["dataset"], "steps": 2, "run_dir": "separator"})
sed_nb.train(**RUNS["guided"], separator="separator", run_dir="separated")
loop.EVALUATION_STEPS = 5
train(RUNS["guided"] | {"run_dir": "stopped"}, lambda _: signal.raise_signal(signal.SIGINT))
"""


def small(few, recipe):
    return tiny(str(few), recipe, steps=STEPS, augment="shift", decoding="tuned")


def paper(few, recipe):
    settings = {"dataset": str(few), "recipe": recipe, "size": "paper", "device": "cpu"}
    settings |= {"steps": 2, "batch": "1,1,1", "clip_seconds": 2, "decoding": "paper"}
    return settings | ({"aux": "gap", "sedb": True} if recipe == "guided" else {})


def run_release(commit, code, runs, folder, python):
    git = ["git", "-C", ROOT]
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
        pytest.skip("this copy's git history lacks the release")
    archive = subprocess.check_output([*git, "archive", commit])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    env = os.environ | {"SED_NB_CACHE": str(folder / "cache")}
    subprocess.run([python, "-c", f"RUNS = {runs}{code}"], cwd=folder, env=env, check=True)
    return folder


@pytest.fixture(scope="module")
def first(few, python, tmp_path_factory):
    runs = {recipe: small(few, recipe) for recipe in ("guided", "mean_teacher")}
    return run_release(FIRST, TRAIN, runs, tmp_path_factory.mktemp("first"), python)


@pytest.fixture(scope="module")
def second(few, python, tmp_path_factory):
    runs = {recipe: small(few, recipe) for recipe in ("guided", "mean_teacher")}
    runs |= {f"paper_{recipe}": paper(few, recipe) for recipe in runs}
    runs["barely_trained"] = small(few, "best") | {
        "members": 2,
        "augment": "warp",
        "decoding": "nudged",
    }
    return run_release(SECOND, TRAIN + COMBINE, runs, tmp_path_factory.mktemp("second"), python)


def assert_gives_what_it_gave(run, copy):
    assert run.caption() in report.summary(run).data and run.split("tuning").labels.filenames
    split = run.split()
    events = run.decoder.decode(split.predictions)
    written = pd.read_csv(run.folder / "validation/detections.tsv", sep="\t")
    assert len(written) and events[list(written)].values.tolist() == written.values.tolist()
    scores = evaluate(split.labels, events, run.classes)
    assert scores["segment_f1"] == pytest.approx(run.metrics["segment_f1"])

    then = split.predictions.select([CLIP])
    now = sed_nb.load(run.folder, "cpu").predict(split.paths[CLIP])
    assert np.allclose(now.frame_scores, then.frame_scores, atol=2e-3)
    assert np.allclose(now.clip_scores, then.clip_scores, atol=2e-3)
    assert run.with_decoder(run.decoder, "tuning", copy).decoder == run.decoder


@pytest.mark.parametrize(
    ("release", "name", "recipe"),
    [
        ("first", "guided", "guided"),
        ("first", "mean_teacher", "mean_teacher"),
        ("second", "guided", "guided"),
        ("second", "mean_teacher", "mean_teacher"),
        ("second", "best", "best"),
        ("second", "separated", "guided"),
    ],
)
def test_a_saved_run_gives_what_it_gave(request, release, name, recipe, tmp_path):
    run = sed_nb.open_run(request.getfixturevalue(release) / name)
    assert run.settings["recipe"] == recipe and run.history["step"].iloc[-1] == STEPS
    assert run.caption("tuning") in report.learning_curves(run).texts[1].get_text()
    assert (run.detector.foreground is not None) == (name == "separated")
    assert_gives_what_it_gave(run, tmp_path / "copy")


def test_a_saved_ensemble_gives_what_it_gave(second, tmp_path):
    run = sed_nb.open_run(second / "ensemble")
    assert list(run.member_histories()) == ["guided", "mean_teacher"]
    assert_gives_what_it_gave(run, tmp_path / "copy")


def test_a_saved_separator_scores_as_it_did(second, few):
    run = SeparatorRun.open(second / "separator")
    assert run.history["step"].tolist() == [2] and len(run.scores)
    again = run.separator.score(few / "audio" / SYNTHETIC).loc[run.scores.index]
    assert np.allclose(again["separated"], run.scores["separated"], atol=0.05)


@pytest.mark.parametrize("release", ["first", "second"])
def test_saved_runs_can_be_fused(request, release, tmp_path):
    saved = request.getfixturevalue(release)
    run = sed_nb.fuse([saved / "guided", saved / "mean_teacher"], tmp_path / "both")
    assert run.detector.predict(run.split().paths[CLIP]).classes == run.classes


def test_an_interrupted_run_resumes_to_the_weights_that_it_would_have_had(second, few, tmp_path):
    stopped = sed_nb.open_run(shutil.copytree(second / "stopped", tmp_path / "stopped"))
    assert stopped.metrics["interrupted"] and stopped.metrics["train_steps"] == 5
    resumed = sed_nb.train(**small(few, "guided"), run_dir=stopped.folder)
    assert resumed.history["step"].tolist() == [5, STEPS]
    assert weights(resumed) == weights(sed_nb.open_run(second / "guided"))


@pytest.mark.parametrize("recipe", ["guided", "mean_teacher"])
def test_the_papers_recipes_train_to_the_same_weights(second, few, recipe, tmp_path):
    now = sed_nb.train(**paper(few, recipe), run_dir=tmp_path / "run")
    assert weights(now) == weights(sed_nb.open_run(second / f"paper_{recipe}"))
