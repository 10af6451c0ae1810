import tracemalloc
from dataclasses import replace
from itertools import groupby

import numpy as np
import pandas as pd
import pytest

from sed_nb.core.events import Labels, event_table, merge_events
from sed_nb.core.grid import TimeGrid
from sed_nb.core.predictions import FrameScores
from sed_nb.core.user_error import UserError
from sed_nb.scoring.psds import (
    SCENARIOS,
    Scenario,
    psds_from_operating_points,
    psds_from_scores,
    sweep_operating_points,
    sweep_scores,
)

GRID = TimeGrid(4, 1)
# A few seconds of audio make one false positive hundreds an hour, so the area must reach further.
WIDE = [replace(scenario, max_efpr=4000) for scenario in SCENARIOS.values()]
WIDE.append(Scenario(1, 1, cttc=1, alpha_ct=0.2, max_efpr=4000))


def random_case(seed):
    """Ragged recordings, tied scores, overlapping references and overlaps exactly on a criterion."""
    rng = np.random.default_rng(seed)
    classes = list("ABCD")[: rng.integers(1, 5)]
    filenames = [f"{i}.wav" for i in range(rng.integers(1, 6))]
    durations = rng.choice([0.1, 2.4, 5.0, 8.1, 16.0], len(filenames))
    rows, values = [], []
    for name, frames in zip(filenames, GRID.length(durations), strict=True):
        values.append(rng.random((frames, len(classes))))
        for _ in range(rng.integers(not rows, 9)):
            start, length = rng.integers(frames), rng.integers(1, 11)
            label = rng.integers(len(classes))
            values[-1][start : start + length, label] += rng.random()
            rows.append((name, start / 4, (start + length) / 4, classes[label]))
    levels = rng.choice([3, 10, 25])
    values = np.round(np.concatenate(values) / 2 * levels) / levels
    reference = Labels.strong(event_table(rows), filenames[::-1])
    return reference, FrameScores(values, filenames, durations, classes, GRID)


def detections(scores, threshold):
    rows = []
    for name, duration, a, b in zip(
        scores.filenames, scores.durations, scores.bounds[:-1], scores.bounds[1:], strict=True
    ):
        for label, column in zip(scores.classes, scores.values[a:b].T, strict=True):
            frame = 0
            for active, run in groupby(column >= threshold):
                start, frame = frame, frame + len(list(run))
                if active:
                    rows.append((name, start / 4, min(frame / 4, duration), label))
    return rows


def literal_psds(reference, points, seconds, scenario):
    """The definition, one operating point and one event at a time."""
    truth = merge_events(reference.events).to_numpy().tolist()
    truth = {name: [e for e in truth if e[3] == name] for name in reference.classes}

    def lies_on(event, others, share):
        overlaps = (min(event[2], o[2]) - max(event[1], o[1]) for o in others if o[0] == event[0])
        return sum(x for x in overlaps if x > 0) >= share * (event[2] - event[1]) - 1e-9

    rocs = {name: [(0, 0)] for name in truth}
    for rows in points:
        for name, events in truth.items():
            found = [row for row in rows if row[3] == name]
            relevant = [row for row in found if lies_on(row, events, scenario.dtc)]
            false = [row for row in found if row not in relevant]
            hits = sum(lies_on(event, relevant, scenario.gtc) for event in events)
            triggers = [
                sum(lies_on(row, others, scenario.cttc) for row in false)
                / sum(offset - onset for _, onset, offset, _ in others)
                for other, others in truth.items()
                if other != name
            ]
            rate = len(false) / seconds + scenario.alpha_ct * np.mean(triggers or [0])
            rocs[name].append((3600 * rate, hits / len(events)))
    edges = sorted({min(e, scenario.max_efpr) for roc in rocs.values() for e, _ in roc})
    area = 0
    for left, right in zip(edges, [*edges[1:], scenario.max_efpr], strict=True):
        best = [max(r for e, r in roc if e <= left) for roc in rocs.values()]
        area += (right - left) * max(0, np.mean(best) - scenario.alpha_st * np.std(best))
    return area / scenario.max_efpr


@pytest.mark.parametrize("seed", range(30))
def test_equals_the_definition(seed):
    reference, scores = random_case(seed)
    points = [detections(scores, threshold) for threshold in np.unique(scores.values)]
    expected = [literal_psds(reference, points, scores.durations.sum(), s) for s in WIDE]
    durations = dict(zip(scores.filenames, scores.durations, strict=True))
    tables = (event_table(points[i]) for i in np.random.default_rng(0).permutation(len(points)))
    for sweeps in (
        sweep_scores(reference, scores, WIDE),
        sweep_operating_points(reference, tables, durations, WIDE),
    ):
        assert [sweep.psds().value for sweep in sweeps] == pytest.approx(expected, abs=1e-9)


def test_weights_stand_for_repeated_recordings():
    """Thresholds are thinned on the whole sample, so a resample may score lower, but hardly."""
    gaps = []
    for seed in range(12):
        reference, scores = random_case(seed)
        weights = np.random.default_rng(seed).integers(0, 3, len(scores.filenames))
        weights[-1] += 1  # a recording that has events
        copies = dict(zip(reference.filenames, weights, strict=True))

        def repeat(rows, copies=copies):
            return [(f"{i}/{row[0]}", *row[1:]) for row in rows for i in range(copies[row[0]])]

        repeated = Labels.strong(event_table(repeat(reference.events.to_numpy().tolist())))
        points = [repeat(detections(scores, t)) for t in np.unique(scores.values)]
        expected = literal_psds(repeated, points, scores.durations @ weights[::-1], WIDE[1])
        gaps.append(expected - sweep_scores(reference, scores, WIDE[1:2])[0].psds(weights).value)
    assert min(gaps) > -1e-9 and np.median(gaps) < 1e-9 and np.mean(gaps) < 0.005


@pytest.mark.parametrize("seed", range(10))
def test_many_weightings_at_once_equal_each_alone(seed):
    reference, scores = random_case(seed)
    weights = np.random.default_rng(seed).integers(0, 3, (8, len(scores.filenames)))
    weights[:, -1] += 1
    for sweep in sweep_scores(reference, scores, WIDE):
        expected = [sweep.psds(row).value for row in weights]
        assert sweep.resampled(weights) == pytest.approx(expected, abs=1e-3)
        assert np.isnan(sweep.resampled(0 * weights)).all()


def read_labels(folder):
    table = pd.read_csv(folder / "reference.tsv", sep="\t")
    durations = pd.read_csv(folder / "durations.tsv", sep="\t", index_col="filename")["duration"]
    return Labels.strong(table.dropna(), table["filename"]), durations.to_dict()


def test_published_operating_points(shared):
    folder = shared / "scoring" / "events"
    reference, durations = read_labels(folder)
    table = pd.read_csv(folder / "operating_points.tsv.gz", sep="\t")
    points = [point for _, point in table.groupby("threshold")]
    sweeps = sweep_operating_points(reference, points, durations, SCENARIOS)
    from_psds_eval = [0.334468560, 0.528100026, 0.639611999, 0.574248032, 0.469060869]  # 0.5.3
    assert [sweep.psds().value for sweep in sweeps] == pytest.approx(from_psds_eval, abs=1e-6)


def test_published_scores(shared):
    folder = shared / "scoring" / "frames"
    reference, durations = read_labels(folder)
    paths = [(folder / "scores" / name).with_suffix(".tsv") for name in durations]
    table = pd.concat(pd.read_csv(path, sep="\t") for path in paths).iloc[:, 2:]
    seconds, grid = np.array(list(durations.values())), TimeGrid(16000, 1024)
    scores = FrameScores(table.to_numpy(), list(durations), seconds, list(table), grid)
    values = [psds_from_scores(reference, scores, name).value for name in SCENARIOS]
    from_sed_scores_eval = [
        0.269743283,
        0.581054631,
        0.730256720,
        0.673569634,
        0.474683374,
    ]  # 0.0.4
    assert values == pytest.approx(from_sed_scores_eval, abs=1e-6)


BARKS = event_table([("a.wav", 1, 3, "Dog"), ("a.wav", 2, 4, "Dog"), ("a.wav", 4, 5, "Dog")])
PERFECT = FrameScores(
    np.float16([[0, 1], [1, 0], [1, 0], [1, 0], [1, 0], [0, 1]]),
    ["a.wav"],
    np.array([6.0]),
    ["Dog", "Owl"],
    TimeGrid(1, 1),
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_one_class_with_merged_references_scores_perfectly(scenario):
    click = event_table([("a.wav", 5.5, 5.5, "Dog")])
    result = psds_from_scores(Labels.strong(pd.concat([BARKS, click])), PERFECT, scenario)
    assert (result.value, result.merged_references, list(result.per_class)) == (1, 2, ["Dog"])


def test_what_is_never_detected_scores_zero():
    reference = Labels.strong(pd.concat([BARKS, BARKS.assign(event_label="Cat")]))
    result = psds_from_scores(reference, PERFECT, "psds_2020_cross_trigger")
    assert (result.value, result.per_class["Cat"].area) == (0.5, 0)
    assert psds_from_operating_points(reference, [event_table()], {"a.wav": 6}, "psds2").value == 0


def test_a_detection_after_the_end_of_its_recording_is_no_false_positive():
    def psds(onset):
        table = event_table([("a.wav", 1, 5, "Dog"), ("a.wav", onset, 7, "Dog")])
        return psds_from_operating_points(Labels.strong(BARKS), [table], {"a.wav": 6}, "psds1")

    assert (psds(6).value, psds(5.9).value) == (1, 0)


def test_memory_does_not_grow_with_pairs_of_classes():
    """A table of thresholds by classes for each of 100 classes would take 400 MB here."""
    rng, classes = np.random.default_rng(0), [f"{i:03}" for i in range(100)]
    values = rng.random((5000, 100), np.float32) / 2
    for label in range(100):
        values[16 * label : 16 * label + 10, label] += 0.5
    events = event_table(("a.wav", 4 * i, 4 * i + 2.5, name) for i, name in enumerate(classes))
    scores = FrameScores(values, ["a.wav"], np.array([1250.0]), classes, GRID)
    tracemalloc.start()
    try:
        result = psds_from_scores(Labels.strong(events), scores, "psds2")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result.value == pytest.approx(1) and peak < 11e6


def test_an_hour_of_nested_detections():
    """Under falling scores, each of 180,000 candidates holds all the earlier barks of 1,800."""
    onsets = np.arange(0, 3600, 2.0)
    reference = Labels.strong(event_table(("a.wav", t, t + 1, "Dog") for t in onsets))
    values = np.linspace(1, 0, 180_000)[:, None]
    scores = FrameScores(values, ["a.wav"], np.array([3600.0]), ["Dog"], TimeGrid(50, 1))
    psds1, psds2 = (s.psds().value for s in sweep_scores(reference, scores, ["psds1", "psds2"]))
    # No detection that reaches the second bark is 70% barks, but every one is 10%.
    assert (psds1, psds2) == pytest.approx((1 / 1800, 1))


@pytest.mark.parametrize(
    "reference, scores, scenario, message",
    [
        (Labels.strong(BARKS), PERFECT, "psds3", "Unknown PSDS scenario"),
        (Labels.strong(BARKS, ["b.wav"]), PERFECT, "psds1", "duration of 'b.wav'"),
        (Labels.strong(event_table(), ["a.wav"]), PERFECT, "psds1", "at least one event"),
        (Labels("weak", ["a.wav"]), PERFECT, "psds1", "onsets and offsets"),
        (
            Labels.strong(BARKS),
            replace(PERFECT, values=PERFECT.values * np.nan),
            "psds1",
            "'Dog' in 'a.wav' is not a finite",
        ),
        (
            Labels.strong(BARKS),
            replace(PERFECT, filenames=["a.wav", "b.wav"], durations=np.array([5.0, 1.0])),
            "psds1",
            "Only one of the reference and the scores lists 'b.wav'",
        ),
    ],
)
def test_mistakes_are_named(reference, scores, scenario, message):
    with pytest.raises(UserError, match=message):
        psds_from_scores(reference, scores, scenario)


def test_impossible_settings_are_refused():
    with pytest.raises(UserError, match="at most 1"):
        Scenario(dtc=70, gtc=70)
    with pytest.raises(UserError, match="no operating points"):
        psds_from_operating_points(Labels.strong(BARKS), [], {"a.wav": 6}, "psds1")
