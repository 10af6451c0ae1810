import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from sed_nb.core.events import Labels, event_table
from sed_nb.core.user_error import UserError
from sed_nb.scoring.matching import EventArrays, match_events
from sed_nb.scoring.metrics import evaluate, event_counts, segment_counts, tag_counts
from sed_nb.scoring.sed_eval_report import sed_eval_metrics, sed_eval_report

FILES = ["a.wav", "b.wav", "c.wav", "quiet.wav"]
CLASSES = ["Cat", "Dog", "Owl"]
DOG = event_table([("a.wav", 1.0, 2.0, "Dog")])


def random_events(rng, count, span):
    """Times in tenths of a second, so that many differences land exactly on a collar."""
    onset = rng.integers(0, span, count)
    offset = onset + rng.choice([0, 1, 3, 4, 5, 6, 15, 18, 20], count)
    columns = rng.choice(FILES[:3], count), onset / 10, offset / 10, rng.choice(CLASSES, count)
    return event_table(zip(*columns, strict=True))


@pytest.mark.parametrize("seed", range(24))
def test_counts_equal_sed_evals(seed):
    rng = np.random.default_rng(seed)
    span = [8, 20, 100][seed % 3]
    reference = Labels.strong(random_events(rng, rng.choice([2, 40, 90]), span), FILES)
    estimate = random_events(rng, rng.choice([0, 3, 90, 90]), span)
    ours = event_counts(reference, estimate), segment_counts(reference, estimate)
    for counts, peer in zip(ours, sed_eval_metrics(reference, estimate), strict=True):
        theirs = pd.DataFrame(peer.class_wise).T.loc[counts.classes, ["Ntp", "Nref", "Nsys"]]
        assert np.array_equal(counts.table()[["hits", "references", "estimates"]], theirs)


def test_matches_are_one_to_one_and_fit():
    rng = np.random.default_rng(0)
    reference, estimate = (
        EventArrays.from_table(random_events(rng, 300, 20), FILES, CLASSES) for _ in range(2)
    )
    i, j = match_events(reference, estimate, collar=0.35, offset_share=0)
    assert len(set(i)) == len(set(j)) == len(i) > 100
    assert np.array_equal(reference.track[i], estimate.track[j])
    assert np.abs(reference.onset[i] - estimate.onset[j]).max() < 0.35
    assert np.abs(reference.offset[i] - estimate.offset[j]).max() < 0.35


def test_a_ten_hour_chain_of_rivals_is_matched_in_full():
    """Each detection fits two references, and only one choice leaves nobody out."""
    count = 100_000
    zeros, onset = np.zeros(count, int), np.arange(count) * 0.36
    shuffled = np.random.default_rng(0).permutation(count)
    reference = EventArrays(zeros, zeros, onset, onset + 0.3)
    estimate = EventArrays(zeros, zeros, onset + 0.18, onset + 0.48)[shuffled]
    i, j = match_events(reference, estimate)
    assert len(i) == count and np.array_equal(shuffled[j], i)


def test_published_values(shared):
    folder = shared / "scoring" / "events"
    table = pd.read_csv(folder / "reference.tsv", sep="\t")
    reference = Labels.strong(table.dropna(), table["filename"])
    result = evaluate(reference, pd.read_csv(folder / "estimate.csv"))
    keys = ["event_f1", "event_f1_micro", "segment_f1", "segment_f1_micro"]
    expected = [0.398728162, 0.409501062, 0.693525561, 0.754657812]
    assert [result[key] for key in keys] == pytest.approx(expected, abs=1e-9)


def test_perfect_and_empty_estimates():
    reference = Labels.strong(random_events(np.random.default_rng(1), 50, 100), FILES)
    for estimate, expected in [(reference.events, 1), (event_table(), 0)]:
        result = json.loads(json.dumps(evaluate(reference, estimate), allow_nan=False))
        assert list(result.pop("per_class")) == CLASSES
        assert result.pop("collar") == 0.2 and set(result.values()) == {expected}


def test_the_class_list_changes_no_average():
    reference = Labels.strong(pd.concat([DOG, DOG.assign(event_label="Cat")]))
    estimate = pd.concat([DOG, DOG.assign(event_label="Owl")])
    plain, listed = evaluate(reference, estimate), evaluate(reference, estimate, ["Yak", "Dog"])
    assert list(plain.pop("per_class")) == ["Cat", "Dog", "Owl"]
    assert list(listed.pop("per_class")) == ["Yak", "Dog", "Cat", "Owl"]
    assert plain == listed
    assert (plain["event_f1"], plain["event_precision_micro"]) == (0.5, 0.5)


def test_weak_references_score_tags_alone():
    weak = Labels("weak", FILES, tags=DOG[["filename", "event_label"]])
    estimate = pd.concat([DOG, DOG, DOG.assign(filename="b.wav")])
    result = evaluate(weak, estimate)
    for row in (result.pop("per_class")["Dog"], result):
        assert row["tagging_f1"] == 2 / 3
        assert all((value is None) != key.startswith("tagging") for key, value in row.items())
    assert tag_counts(weak, estimate).estimates.ravel().tolist() == [1, 1, 0, 0]
    with pytest.raises(UserError, match="onsets and offsets"):
        event_counts(weak, estimate)


@pytest.mark.parametrize("estimate", [DOG, event_table()])
def test_an_empty_reference_has_no_averages(estimate):
    result = evaluate(Labels.strong(event_table(), FILES), estimate)
    assert sum(row["estimates"] for row in result.pop("per_class").values()) == len(estimate)
    assert result.pop("collar") == 0.2 and set(result.values()) == {None}


@pytest.mark.parametrize(
    "reference, estimate, message",
    [
        (Labels.strong(DOG), DOG.assign(filename="a.flac"), "does not list 'a.flac'"),
        (Labels.strong(DOG), DOG.assign(onset=3.0), "Event 1, in 'a.wav', runs from 3.0 to 2.0"),
        (Labels.strong(DOG), DOG.assign(offset=np.nan), "must be numbers"),
        (Labels("none", FILES), DOG, "no labels"),
    ],
)
def test_mistakes_are_named(reference, estimate, message):
    with pytest.raises(UserError, match=message):
        evaluate(reference, estimate)


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("estimate", [DOG, event_table()])
def test_sed_evals_report_uses_our_collars(estimate):
    report = sed_eval_report(Labels.strong(DOG, FILES), estimate)
    assert "Event based metrics" in report and "Segment based metrics" in report
    assert "200.00 ms" in report and "20.00 %" in report


def test_a_name_that_sed_eval_would_erase_is_refused():
    events = DOG.assign(event_label="None")
    assert evaluate(Labels.strong(events), events)["event_f1"] == 1
    with pytest.raises(UserError, match="cannot read the class name 'None'"):
        sed_eval_report(Labels.strong(events), events)


def test_scoring_loads_nothing_heavy():
    code = (
        "import sys, sed_nb.scoring.metrics, sed_nb.scoring.sed_eval_report,"
        "sed_nb.scoring.summary, sed_nb.scoring.diagnosis;"
        "print(sorted({'torch', 'sed_eval', 'matplotlib', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
