import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sed_nb.core.events import Labels, event_table
from sed_nb.core.grid import TimeGrid
from sed_nb.core.predictions import FrameScores
from sed_nb.core.user_error import UserError
from sed_nb.scoring.bootstrap import Bootstrap, f1_intervals, paired_differences, psds_interval
from sed_nb.scoring.metrics import Counts, evaluate
from sed_nb.scoring.psds import psds_from_scores, sweep_operating_points, sweep_scores
from sed_nb.scoring.summary import INTERVAL_KEYS, headline_scores


def random_counts(seed, recordings=60, skill=0.6, rates=(1.5, 0.5, 0.15)):
    rng = np.random.default_rng(seed)
    references = rng.poisson(rates, (recordings, len(rates)))
    hits = rng.binomial(references, skill)
    estimates = hits + rng.poisson(0.3 * np.array(rates), references.shape)
    names = [f"{i}.wav" for i in range(recordings)]
    return Counts(hits, references, estimates, names, list("ABC")[: len(rates)])


def pick(counts, rows):
    tables = (table[rows] for table in (counts.hits, counts.references, counts.estimates))
    return Counts(*tables, [counts.filenames[i] for i in rows], counts.classes)


def draws(bootstrap, recordings):
    weights = np.vstack(list(bootstrap.weights(recordings))).astype(int)
    return [np.repeat(np.arange(recordings), row) for row in weights]


def test_weights_equal_scoring_each_draw():
    counts, bootstrap = random_counts(0, 40), Bootstrap(resamples=300, confidence=0.9)
    samples = [pick(counts, rows) for rows in draws(bootstrap, 40)]
    found = f1_intervals(counts, bootstrap)
    assert found.macro == pytest.approx(np.quantile([s.macro.f1 for s in samples], [0.05, 0.95]))
    assert found.micro == pytest.approx(np.quantile([s.micro.f1 for s in samples], [0.05, 0.95]))
    per_class = [np.where(s.references.any(0), s.f1, np.nan) for s in samples]
    np.testing.assert_allclose([found.low, found.high], np.nanquantile(per_class, [0.05, 0.95], 0))


def test_agrees_with_scipy():
    counts = random_counts(1, 200)
    expected = stats.bootstrap(
        [np.arange(200)],
        lambda rows: pick(counts, rows).macro.f1,
        n_resamples=2000,
        method="percentile",
        random_state=0,
    ).confidence_interval
    assert f1_intervals(counts).macro == pytest.approx(tuple(expected), abs=0.008)


def test_intervals_cover_the_truth_as_often_as_they_say():
    truth, bootstrap = 2 * 0.6 / (1 + 0.6 + 0.3), Bootstrap(resamples=300)
    found = [f1_intervals(random_counts(seed, 150), bootstrap).macro for seed in range(200)]
    assert 0.90 <= np.mean([low <= truth <= high for low, high in found]) <= 0.99


def test_the_seed_alone_decides_the_draws():
    counts = random_counts(0)
    assert f1_intervals(counts).macro == f1_intervals(counts).macro
    assert f1_intervals(counts).macro != f1_intervals(counts, Bootstrap(seed=1)).macro
    small, large = (np.vstack(list(Bootstrap(99).weights(7, width))) for width in (10**9, 0))
    assert small.shape == (99, 7) and (small == large).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "recordings, rates", [(0, [9]), (1, [9, 9]), (4, [9]), (50, [0, 0]), (50, [])]
)
def test_too_little_evidence_gives_no_interval(recordings, rates):
    counts = random_counts(0, recordings, rates=rates)
    for found in (f1_intervals(counts), paired_differences(counts, counts).intervals):
        assert found.macro is None and found.micro is None
        assert found.low.shape == (len(rates),) and np.isnan([found.low, found.high]).all()


def test_differences_are_paired_by_name():
    a, b = random_counts(0, 200, skill=0.5), random_counts(0, 200, skill=0.8)
    shuffled = pick(b, np.random.default_rng(0).permutation(200))
    tables = (table[:, ::-1] for table in (shuffled.hits, shuffled.references, shuffled.estimates))
    found = paired_differences(a, Counts(*tables, shuffled.filenames, b.classes[::-1]))
    gains = [pick(b, rows).macro.f1 - pick(a, rows).macro.f1 for rows in draws(Bootstrap(), 200)]
    assert found.intervals.macro == pytest.approx(np.quantile(gains, [0.025, 0.975]))
    assert 0 < found.intervals.macro.low < found.macro == pytest.approx(b.macro.f1 - a.macro.f1)
    assert found.per_class == pytest.approx(b.f1 - a.f1)
    assert paired_differences(a, a).intervals.macro == (0, 0)


def test_mistakes_are_named():
    a = random_counts(0)
    with pytest.raises(UserError, match="same recordings.*only the first has '0.wav'"):
        paired_differences(a, pick(a, range(1, 60)))
    with pytest.raises(UserError, match="same classes.*only the second has 'Bark'"):
        paired_differences(a, replace(a, classes=["A", "B", "Bark"]))
    with pytest.raises(UserError, match="same reference.*'A' in '0.wav'"):
        paired_differences(a, replace(a, references=a.references + 1))
    with pytest.raises(UserError, match="between 0 and 1"):
        Bootstrap(confidence=95)


def noisy_system(recordings):
    """30 s recordings, each with one event of both classes, and the scores that hear them."""
    rng, classes = np.random.default_rng(0), ["Dog", "Owl"]
    values, rows = rng.normal(0, 0.4, (recordings, 30, 2)), []
    for i, label in np.ndindex(recordings, 2):
        onset = rng.integers(25)
        values[i, onset : onset + 2, label] += rng.uniform(0, 1.5)
        rows.append((f"{i}.wav", onset, onset + 2, classes[label]))
    reference, durations = Labels.strong(event_table(rows)), np.full(recordings, 30.0)
    values = 1 / (1 + np.exp(-values.reshape(-1, 2)))
    return reference, FrameScores(values, reference.filenames, durations, classes, TimeGrid(1, 1))


@pytest.mark.parametrize("scenario", ["psds1", "psds2"])
def test_psds_interval_equals_scoring_each_draw_afresh(scenario):
    (reference, scores), bootstrap, values = noisy_system(60), Bootstrap(resamples=30), []
    for rows in draws(bootstrap, 60):
        names = [f"{i}.wav" for i in range(60)]
        events = reference.events.iloc[(2 * rows[:, None] + [0, 1]).ravel()]
        labels = Labels.strong(events.assign(filename=np.repeat(names, 2)))
        drawn = replace(scores, values=scores.values.reshape(60, 30, 2)[rows].reshape(-1, 2))
        values.append(psds_from_scores(labels, drawn, scenario).value)
    found = psds_interval(sweep_scores(reference, scores, [scenario])[0], bootstrap)
    shift = psds_from_scores(reference, scores, scenario).value - np.median(values)
    assert found == pytest.approx(np.quantile(values, [0.025, 0.975]) + shift, abs=1e-3)


def test_psds_interval_holds_the_score_when_classes_are_many_and_rare():
    truth = event_table((f"{i}.wav", 1, 2, f"class {i % 100}") for i in range(800))
    reference = Labels.strong(truth)
    durations = dict.fromkeys(reference.filenames, 10)
    (sweep,) = sweep_operating_points(reference, [truth[:600]], durations, ["psds1"])
    low, high = psds_interval(sweep, Bootstrap(resamples=100))
    assert low < 0.75 < high and sweep.psds().value == pytest.approx(0.75)


def test_headline_scores_extend_evaluate():
    reference, scores = noisy_system(30)
    estimate = reference.events.sample(frac=0.7, random_state=0)
    reference = Labels.strong(pd.concat([reference.events, reference.events[:3]]))
    result = headline_scores(reference, estimate, scores)
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert evaluate(reference, estimate, scores.classes).items() <= result.items()
    assert result["psds2"] == psds_from_scores(reference, scores, "psds2").value
    assert result["merged_references"] == 3
    assert tuple(result["intervals"]) == INTERVAL_KEYS
    assert all(low < result[key] < high for key, (low, high) in result["intervals"].items())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "rows, has_psds",
    [([], False), ([("0.wav", 1, 1, "Dog")], False), ([("0.wav", 1, 2, "Cat")], True)],
)
def test_headline_scores_of_one_recording(rows, has_psds):
    reference = Labels.strong(event_table(rows), ["0.wav"])
    result = headline_scores(reference, event_table(), noisy_system(1)[1])
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert (result["psds1"] is not None) == has_psds
    assert result["intervals"] == dict.fromkeys(INTERVAL_KEYS)
