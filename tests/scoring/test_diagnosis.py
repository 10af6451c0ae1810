import numpy as np
import pandas as pd
import pytest

from sed_nb.core.events import Labels, event_table
from sed_nb.core.user_error import UserError
from sed_nb.scoring.diagnosis import CAUSES, diagnose
from sed_nb.scoring.metrics import event_counts

pytestmark = pytest.mark.filterwarnings("error")


def events(text):
    """From words such as `A:1-2`."""
    words = (word.split(":") for word in text.split())
    return event_table(("a.wav", *map(float, span.split("-")), name) for name, span in words)


def diagnosed(true, claimed, classes=None):
    return diagnose(Labels.strong(events(true), ["a.wav"]), events(claimed), classes, collar=0.2)


@pytest.mark.parametrize(
    "true, claimed, of_true, of_claimed",
    [
        ("A:1-6", "A:1.1-6.9", "hit", "hit"),
        ("A:1-6", "A:1.5-6", "wrong onset", "wrong onset"),
        ("A:1-6", "A:1-7.5", "wrong offset", "wrong offset"),
        ("A:1-6", "A:2-3", "wrong onset", "wrong onset"),
        ("A:1-6", "A:1-3 A:4-6", "fragmented", "fragmented,fragmented"),
        ("A:1-6", "A:1-5.5 A:5.8-6", "hit", "hit,fragmented"),
        ("A:1-3 A:4-6", "A:1-6", "merged,merged", "merged"),
        ("A:1-3 A:4-6", "A:1-2 A:2.5-6", "fragmented,merged", "fragmented,merged"),
        ("A:1-2", "A:2-3", "missed", "spurious"),
        ("A:1-1.05", "A:1.1-1.15", "hit", "hit"),
        ("A:2-2", "A:1-3", "wrong onset", "wrong onset"),
        ("A:1-6", "B:1-6", "confused", "confused"),
        ("A:1-6", "B:1-3 B:4-6", "confused", "confused,confused"),
        ("A:1-2 A:2.5-4", "B:1-4", "confused,confused", "confused"),
        ("A:1-6", "B:1-4 C:1-6", "confused", "spurious,confused"),
        ("A:1-6", "B:2-2.5", "missed", "spurious"),
        ("A:2-2.5", "B:1-6", "missed", "spurious"),
        ("A:1-6", "A:1-6 B:1-6", "hit", "hit,spurious"),
        ("A:1-6 B:1-6", "B:1-6", "missed,hit", "hit"),
    ],
)
def test_cases_by_hand(true, claimed, of_true, of_claimed):
    found = diagnosed(true, claimed)
    assert ",".join(found.references["outcome"]) == of_true
    assert ",".join(found.estimates["outcome"]) == of_claimed


def test_a_detection_that_a_neighbouring_click_took_is_merged():
    found = diagnosed("A:1-1.05 A:1.1-1.2", "A:1.1-1.2")
    assert sorted(found.references["outcome"]) == ["hit", "merged"]


def random_events(rng, count):
    onset = rng.integers(0, 80, count) / 8
    offset = onset + rng.choice([0, 1, 2, 8, 9, 24], count) / 8
    names, labels = rng.choice(["a.wav", "b.wav"], count), rng.choice(list("ABC"), count)
    table = event_table(zip(names, onset, offset, labels, strict=True))
    return table.set_axis(rng.integers(0, 5, count))


@pytest.mark.parametrize("seed", range(40))
def test_every_table_reconciles(seed):
    rng = np.random.default_rng(seed)
    true = random_events(rng, rng.integers(1, 40))
    echo = true.sample(frac=0.5, random_state=seed)
    echo["event_label"] = np.where(rng.random(len(echo)) < 0.4, "B", echo["event_label"])
    claimed = pd.concat([echo, random_events(rng, rng.integers(1, 20))]).assign(confidence=0.5)
    reference, collar = Labels.strong(true, ["a.wav", "b.wav"]), rng.choice([0.1, 0.2, 0.5])
    found = diagnose(reference, claimed, list("DCBA"), collar)
    counts = event_counts(reference, claimed, list("DCBA"), collar).table()

    assert list(found.causes) == list(CAUSES) and list(found.causes.index) == list("DCBA")
    assert found.misses.sum(axis=1).equals(counts["references"] - counts["hits"])
    assert found.false_alarms.sum(axis=1).equals(counts["estimates"] - counts["hits"])
    sides = (true, found.references, found.misses), (claimed, found.estimates, found.false_alarms)
    for given, table, causes in sides:
        assert table.drop(columns="outcome").equals(given)
        errors = table[table["outcome"] != "hit"].value_counts(["event_label", "outcome"])
        assert errors.to_dict() == {cell: n for cell, n in causes.stack().items() if n}
    for cause in CAUSES[:2]:
        assert found.misses[cause].equals(found.false_alarms[cause])

    matrix = found.confusion.to_numpy()
    assert matrix[:-1].sum(1).tolist() == counts["references"].tolist()
    assert matrix[:-1, -1].tolist() == found.causes["missed"].tolist()
    assert matrix[-1].tolist() == [*found.causes["spurious"], 0]
    assert (matrix[:-1, :-1].sum(1) - matrix.diagonal()[:-1] == found.misses["confused"]).all()

    pairs = [
        (name, label, start - onset, stop - offset, max(collar, 0.2 * (offset - onset)))
        for name, onset, offset, label in true.to_numpy()
        for other, start, stop, heard, _ in claimed.to_numpy()
        if (name, label) == (other, heard) and start < offset and onset < stop
    ]
    assert list(found.boundaries.itertuples(index=False, name=None)) == pairs


@pytest.mark.parametrize("classes", [None, ["A", "B"]])
@pytest.mark.parametrize("true, claimed", [("", ""), ("A:1-2", ""), ("", "A:1-2")])
def test_empty_sides(true, claimed, classes):
    found = diagnosed(true, claimed, classes)
    assert found.causes["missed"].sum() == bool(true)
    assert found.causes["spurious"].sum() == bool(claimed)
    assert found.confusion.to_numpy().sum() == bool(true or claimed)
    assert found.boundaries.shape == (0, 5)


def test_a_class_called_nothing_keeps_its_own_row():
    confusion = diagnosed("nothing:1-2", "").confusion
    assert confusion.loc["nothing"].to_dict() == {"nothing": 0, "(nothing)": 1}


def test_weak_labels_are_refused():
    with pytest.raises(UserError, match="onsets and offsets"):
        diagnose(Labels("weak", ["a.wav"]), events("A:1-2"))
