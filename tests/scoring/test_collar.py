import json

import pytest

from sed_nb import UserError
from sed_nb.cli.main import main
from sed_nb.core.events import Labels, event_table
from sed_nb.data.export import write_events
from sed_nb.data.labels import read_labels
from sed_nb.scoring.diagnosis import diagnose
from sed_nb.scoring.metrics import evaluate
from sed_nb.scoring.sed_eval_report import sed_eval_metrics

SYLLABLES = Labels.strong(event_table(("a.wav", n, n + 0.05, "chirp") for n in range(10)))


def late(seconds):
    events = SYLLABLES.events
    return events.assign(onset=events["onset"] + seconds, offset=events["offset"] + seconds)


@pytest.mark.parametrize("delay, f1", [(0.015, 1), (0.025, 0), (0.19, 0)])
def test_short_events_have_a_short_collar(delay, f1):
    scores = evaluate(SYLLABLES, late(delay))
    assert (scores["collar"], scores["event_f1"]) == (0.02, f1)
    assert (diagnose(SYLLABLES, late(delay)).estimates["outcome"] == "hit").mean() == f1
    assert sed_eval_metrics(SYLLABLES, late(delay))[0].overall["Ntp"] == 10 * f1
    assert evaluate(SYLLABLES, late(delay), collar=0.2)["event_f1"] == 1


@pytest.mark.parametrize("collar", [-0.1, float("nan"), float("inf")])
def test_a_collar_is_a_length(collar):
    with pytest.raises(UserError, match="collar cannot be"):
        evaluate(SYLLABLES, late(0), collar=collar)


def test_the_command_prints_and_takes_the_collar(tmp_path, capsys):
    def printed(*options):
        assert main(["evaluate", str(tmp_path / "a.tsv"), str(tmp_path / "b.tsv"), *options]) == 0
        return capsys.readouterr().out

    write_events(SYLLABLES.events, tmp_path / "a.tsv")
    write_events(late(0.1), tmp_path / "b.tsv")
    assert "micro F1 0.000 (collar 0.02 s)" in printed()
    scores = json.loads(printed("--json", "--collar", "0.2"))
    assert (scores["collar"], scores["event_f1"]) == (0.2, 1)


@pytest.mark.parametrize(
    "table",
    [
        "train/audioset_strong",
        "train/synthetic21_train/soundscapes",
        "validation/validation",
        "validation/synthetic21_validation/soundscapes",
        "eval/public",
    ],
)
def test_desed_keeps_the_collar_of_dcase(shared, table):
    assert read_labels(shared / f"desed-metadata/{table}.tsv").collar == 0.2


def test_the_demo_keeps_the_collar_of_dcase(demo):
    assert read_labels(demo / "metadata/validation/validation.tsv").collar == 0.2
