"""Runs that the first release of format 1 saved still open whole.

That release is taken from the git history, and trains two small runs on the demo set.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sed_nb
from sed_nb.scoring.metrics import evaluate
from sed_nb.viz import report

RELEASE = "b367c95ee24bbf9ba0756bfac4ca62383be9c0ea"
TRAIN = """
import os, sys, sed_nb
assert sed_nb.__file__.startswith(os.getcwd())
common = dict(dataset=sys.argv[1], steps=60, batch="4,4,2", clip_seconds=5, device="cpu")
sed_nb.train(aux="gap", sedb=True, run_dir="guided", **common)
sed_nb.train(recipe="mean_teacher", run_dir="mean_teacher", **common)
"""


@pytest.fixture(scope="module")
def saved(demo, tmp_path_factory):
    folder, git = tmp_path_factory.mktemp("release"), ["git", "-C", Path(__file__).parents[1]]
    if subprocess.run([*git, "cat-file", "-e", RELEASE], capture_output=True).returncode:
        pytest.skip("this copy's git history lacks the release")
    archive = subprocess.check_output([*git, "archive", RELEASE])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    subprocess.run([sys.executable, "-c", TRAIN, demo], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("recipe", ["guided", "mean_teacher"])
def test_a_saved_run_gives_what_it_gave(saved, recipe, tmp_path):
    run = sed_nb.open_run(saved / recipe)
    assert run.settings["recipe"] == recipe and run.history["step"].iloc[-1] == 60
    assert run.caption("tuning") in report.learning_curves(run).texts[1].get_text()
    assert run.caption() in report.summary(run).data and run.split("tuning").labels.filenames

    split = run.split()
    events = run.decoder.decode(split.predictions)
    written = pd.read_csv(run.folder / "validation/detections.tsv", sep="\t")
    assert len(written) and events[list(written)].values.tolist() == written.values.tolist()
    scores = evaluate(split.labels, events, run.classes)
    assert scores["segment_f1"] == pytest.approx(run.metrics["segment_f1"])

    then = split.predictions.select(["validation_00000.wav"])
    now = sed_nb.load(run.folder, "cpu").predict(split.paths["validation_00000.wav"])
    assert np.allclose(now.frame_scores, then.frame_scores, atol=2e-3)
    assert np.allclose(now.clip_scores, then.clip_scores, atol=2e-3)
    assert run.with_decoder(run.decoder, "tuning", tmp_path / "copy").decoder == run.decoder


def test_saved_runs_can_be_fused(saved, tmp_path):
    run = sed_nb.fuse([saved / "guided", saved / "mean_teacher"], tmp_path / "both")
    assert run.detector.predict(run.split().paths["validation_00000.wav"]).classes == run.classes
