"""Runs that the first release of format 1 saved still open whole.

The two in `format_1/` were trained for a few steps on 1.5 s demo clips. Never save them again.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sed_nb
from sed_nb.scoring.metrics import evaluate
from sed_nb.viz import report

SAVED = Path(__file__).with_name("format_1")


@pytest.mark.parametrize("recipe", ["guided", "mean_teacher"])
def test_a_saved_run_gives_what_it_gave(recipe, tmp_path):
    run = sed_nb.open_run(SAVED / recipe)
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
    now = sed_nb.load(run.folder, "cpu").predict(SAVED / "validation_00000.flac")
    assert np.allclose(now.frame_scores, then.frame_scores, atol=2e-3)
    assert np.allclose(now.clip_scores, then.clip_scores, atol=2e-3)
    assert run.with_decoder(run.decoder, "tuning", tmp_path / "copy").decoder == run.decoder


def test_saved_runs_can_be_fused(tmp_path):
    run = sed_nb.fuse([SAVED / "guided", SAVED / "mean_teacher"], tmp_path / "both")
    assert run.detector.predict(SAVED / "validation_00000.flac").classes == run.classes
