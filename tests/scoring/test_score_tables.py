"""Frame scores in sed_scores_eval's files, and plain DataFrames in the scoring calls."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from sed_nb.cli.main import main
from sed_nb.data.labels import read_labels
from sed_nb.scoring.diagnosis import diagnose
from sed_nb.scoring.metrics import evaluate, event_counts, segment_counts
from sed_nb.scoring.psds import psds_from_scores
from sed_nb.scoring.score_tables import as_scores, read_score_tables

SCORES = "onset\toffset\tCat\tDog\n0\t1\t0.1\t0.9\n1\t2\t0.8\t0.2\n2\t3\t0.1\t0.1\n"


@pytest.fixture
def scored(capsys):
    def call(*words, status=0):
        assert main(["evaluate", *map(str, words), "--json"]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return call


@pytest.fixture
def small(tmp_path):
    """A reference, and a folder of scores that are right."""
    rows = "filename,onset,offset,event_label\na.wav,0,1,Dog\na.wav,1,2,Cat\n"
    (tmp_path / "truth.csv").write_text(rows)
    (tmp_path / "scores").mkdir()
    (tmp_path / "scores/a.tsv").write_text(SCORES)
    return tmp_path / "truth.csv", tmp_path / "scores"


def test_a_real_systems_scores_give_sed_scores_evals_figures(shared, scored):
    home = shared / "scoring/frames"
    result = scored(home / "reference.tsv", home / "scores", "--durations", home / "durations.tsv")
    found = [result[key] for key in ("psds1", "psds2", "event_f1")]
    assert found == pytest.approx([0.269743283, 0.581054631, 0.446973032], abs=1e-6)

    tables = {path.stem: pd.read_csv(path, sep="\t") for path in home.glob("scores/*.tsv")}
    reference = pd.read_csv(home / "reference.tsv", sep="\t")
    durations = pd.read_csv(home / "durations.tsv", sep="\t")
    psds = psds_from_scores(reference, as_scores(tables, durations["filename"], durations), "psds1")
    assert psds.value == pytest.approx(0.269743283, abs=1e-6)


def test_exported_scores_give_the_runs_own_psds(tiny_run, demo, scored, tmp_path):
    words = (
        tiny_run.folder,
        demo / "audio/validation",
        "--format=scores",
        "--output",
        tmp_path / "s",
    )
    assert main(["detect", *map(str, words)]) == 0
    table = pd.read_csv(next((tmp_path / "s").iterdir()), sep="\t")
    assert list(table) == ["onset", "offset", *tiny_run.classes]
    assert np.array_equal(table["onset"][1:], table["offset"][:-1])
    result = scored(demo / "metadata/validation/validation.tsv", tmp_path / "s")
    for key in ("psds1", "psds2"):
        assert result[key] == pytest.approx(tiny_run.metrics[key], abs=1e-6)

    split = tiny_run.split()  # so weak a run may score 0 where the classes' spread counts
    both = tiny_run.decoder.filtered(split.predictions), read_score_tables(tmp_path / "s")
    own, exported = (psds_from_scores(split.labels, s, "psds_2020").value for s in both)
    assert exported == pytest.approx(own, abs=1e-6) and own > 0


@pytest.mark.parametrize(
    "text",
    [
        SCORES,
        SCORES.upper(),
        "Dog,offset,onset,Cat\n0.9,1,0,0.1\n0.2,2,1,0.8\n0.1,3,2,0.1\n",
        SCORES.replace("\t", ";").replace(".", ","),
        "My system\n\n" + SCORES.replace("\n", "\r\n\r\n"),
    ],
)
def test_a_score_file_as_users_save_it(small, scored, text):
    (small[1] / "a.tsv").write_text(text, "utf-8-sig")
    result = scored(*small)
    assert (result["psds1"], result["event_f1"]) == (1, 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.8", "high", "a.tsv, row 3: Cat is 'high', not a number"),
        ("0.8", "NaN", "a.tsv, row 3: Cat is 'NaN', not a number"),
        ("2\t3", "2.5\t3", "Frame 3 of a.wav runs from 2.5 to 3 s"),
        ("Dog", "Fox", "has no scores for 'Dog'"),
        ("Dog", "cat", "a class has two columns"),
    ],
)
def test_a_faulty_score_file_is_named(small, scored, old, new, message):
    (small[1] / "a.tsv").write_text(SCORES.replace(old, new))
    assert message in scored(*small, status=2)


def test_scores_and_reference_must_list_the_same_recordings(small, scored):
    shutil.copy(small[1] / "a.tsv", small[1] / "b.tsv")
    assert "scores for b, which the reference does not list" in scored(*small, status=2)
    small[0].write_text(small[0].read_text() + "b.wav,,,\nc.wav,,,\n")
    assert "no scores for c.wav" in scored(*small, status=2)


def test_the_scoring_calls_take_plain_tables(tiny_run):
    truth, found = (tiny_run.folder / f"validation/{n}.tsv" for n in ("reference", "detections"))
    labels, (reference, estimate) = (
        read_labels(truth),
        (pd.read_csv(p, sep="\t") for p in (truth, found)),
    )
    assert evaluate(reference, estimate).items() <= tiny_run.metrics.items()
    for counts in (event_counts, segment_counts):
        assert counts(reference, estimate).table().equals(counts(labels, estimate).table())
    assert diagnose(reference, estimate).causes.equals(diagnose(labels, estimate).causes)
