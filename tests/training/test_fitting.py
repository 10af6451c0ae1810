"""Calls of any pitch and length are learnt with no setting that describes them."""

import numpy as np
import pytest
import soundfile as sf
from helpers.runs import evaluate_once
from scipy.signal.windows import tukey

import sed_nb
from sed_nb.core.events import event_table
from sed_nb.data.export import write_events
from sed_nb.data.manifest import add_split
from sed_nb.training.config import parse_settings
from sed_nb.training.plan import make_plans, notes

QUICK = {"dataset": "calls", "steps": 90, "batch": "4,0,0", "channels": "8,8,16,32"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_calls(folder, rate, seconds, calls, recordings=15):
    """Recordings of noise, each with three tones of about `seconds`, from (hertz, amplitude) `calls`."""
    rng, rows, slot = np.random.default_rng(0), [], round(3 * seconds * rate)
    (folder / "audio").mkdir()
    for index in range(recordings):
        waveform = rng.normal(0, 0.003, 3 * slot)
        for place in range(3):
            label = (index + place) % len(calls)
            length = round(seconds * rate * rng.uniform(0.8, 1.2))
            start = place * slot + rng.integers(slot // 8, slot - length - slot // 8)
            hertz, amplitude = calls[label] * rng.uniform([0.99, 0.9], [1.01, 1.1])
            tone = np.sin(2 * np.pi * hertz * np.arange(length) / rate) * tukey(length, 0.05)
            waveform[start : start + length] += amplitude * tone
            rows.append((f"{index}.wav", start / rate, (start + length) / rate, f"call_{label}"))
        sf.write(folder / f"audio/{index}.wav", waveform, rate)
    write_events(event_table(rows), folder / "calls.tsv")
    add_split("calls", "audio", "calls.tsv")


def plan(**settings):
    return make_plans(parse_settings({"dataset": "calls", "recipe": "best"} | settings))[0]


@pytest.mark.parametrize(
    ("hertz", "seconds", "rate"),
    [(20, 2, 1000), (9000, 0.4, 44100), (45_000, 0.02, 384_000), (150, 60, 1000)],
)
def test_calls_of_any_pitch_and_length_are_learnt(tmp_path, hertz, seconds, rate):
    write_calls(tmp_path, rate, seconds, [(hertz, 0.05)])
    with evaluate_once():
        run = sed_nb.train(recipe="best", **QUICK)
    low, high = run.detector.clip.front_end.band
    assert hertz / 4 < low < hertz < high < 4 * hertz
    assert 2.5 <= seconds / run.detector.grid.hop <= 128
    assert run.metrics["event_f1"] > 0.85


@pytest.mark.parametrize(
    ("calls", "changed"),
    [
        ([(1000, 0.05), (1120, 0.05)], {"augment": ["filter", "mask", "mix", "retime", "reverb"]}),
        ([(1000, 0.02), (1000, 0.1)], {"level": "absolute", "augment": ["mask", "reverb", "warp"]}),
    ],
)
def test_classes_that_differ_only_in_pitch_or_level_are_told_apart(tmp_path, calls, changed):
    write_calls(tmp_path, 4000, 0.4, calls)
    with evaluate_once():
        run = sed_nb.train(recipe="best", **QUICK | {"steps": 200})
    assert changed.items() <= run.settings.items() and run.metrics["event_f1"] > 0.85


def test_the_user_overrides_the_plan_and_the_papers_size_says_what_it_misses(tmp_path):
    write_calls(tmp_path, 96_000, 0.03, [(30_000, 0.05)], recordings=8)
    own = plan(band="25000,35000", resolution=0.002)
    assert (own.clip.front_end.band, own.clip.grid.hop) == ((25_000, 35_000), 0.002)
    assert own.settings.batch == (24, 0, 0) and own.settings.crops == "events"

    for recipe in ("guided", "mean_teacher"):
        small, paper = plan(recipe=recipe), plan(recipe=recipe, size="paper")
        assert small.clip.front_end.band[0] < 30_000 < small.clip.front_end.band[1]
        assert small.clip.grid.hop <= 0.02 and "Outside" not in " ".join(notes(small))
        assert paper.clip.front_end.band[1] <= 22_050 and paper.settings.crops == "fixed"
        assert sum("call_0" in note for note in notes(paper)) == 2


def test_tags_alone_lead_the_band_to_a_call_above_the_usual_one(tmp_path):
    rng, rows = np.random.default_rng(0), ["filename,event_labels"]
    (tmp_path / "audio").mkdir()
    for index in range(30):
        waveform, start = rng.normal(0, 0.003, 4 * 32000), rng.integers(3 * 32000)
        waveform[start : start + 6400] += (
            index % 2 * 0.03 * np.sin(np.pi * np.arange(6400) * 9 / 16)
        )
        sf.write(tmp_path / f"audio/{index}.wav", waveform, 32000)
        rows.append(f"{index}.wav,{'call' * (index % 2)}")
    (tmp_path / "tags.csv").write_text("\n".join(rows))
    add_split("calls", "audio", "tags.csv")
    low, high = plan().clip.front_end.band
    assert low < 9000 < high


def test_household_sounds_keep_the_usual_front_end(demo):
    settings = plan(dataset=demo).settings
    assert (settings.band, settings.resolution, settings.clip_seconds) == (None, None, 10)
    assert (settings.crops, settings.level, settings.batch) == ("fixed", "relative", (8, 8, 8))
