"""The command line, from a user's recordings to scored detections."""

import json
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
import soundfile as sf
from helpers.runs import evaluate_once, options

import sed_nb
from sed_nb.cli.main import main
from sed_nb.data.labels import read_labels


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*words, status=0):
        assert main([str(word) for word in words]) == status
        return capsys.readouterr()

    return call


def test_metrics_are_what_detect_and_evaluate_give(cli, tiny_run, demo, tmp_path):
    found = cli("detect", tiny_run.folder, demo / "audio/validation").out
    assert found.startswith("filename\tonset\toffset\tevent_label\n") and found.count("\n") > 5
    (tmp_path / "found.tsv").write_text(found)
    for reference in [
        demo / "metadata/validation/validation.tsv",
        tiny_run.folder / "validation/reference.tsv",
    ]:
        scores = json.loads(cli("evaluate", reference, "found.tsv", "--json").out)
        assert scores.items() <= tiny_run.metrics.items() and scores["segment_f1"] > 0
    assert f"macro F1 {scores['event_f1']:.3f}" in cli("evaluate", reference, "found.tsv").out
    assert (
        cli("evaluate", reference, "found.tsv", "--sed-eval").out.strip()
        in tiny_run.sed_eval_report()
    )


def test_a_corrupt_file_is_named_and_the_rest_are_processed(cli, tiny_run, demo, tmp_path):
    whole = cli("detect", tiny_run.folder, demo / "audio/validation").out
    shutil.copytree(demo / "audio/validation", tmp_path / "audio")
    (tmp_path / "audio/a broken.wav").write_text("not audio")
    result = cli("detect", tiny_run.folder, "audio", status=1)
    assert "a broken.wav" in result.err and result.out == whole


@pytest.mark.parametrize(
    ("format", "output"), [("tsv", "a.tsv"), ("csv", "a.csv"), ("audacity", "a"), ("raven", "a")]
)
def test_each_output_format_reads_back_and_is_not_overwritten(cli, tiny_run, demo, format, output):
    command = (
        "detect",
        tiny_run.folder,
        demo / "audio/validation",
        "--format",
        format,
        "--output",
        output,
    )
    cli(*command)
    scores = json.loads(
        cli("evaluate", tiny_run.folder / "validation/reference.tsv", output, "--json").out
    )
    assert scores.items() <= tiny_run.metrics.items()
    assert "exists" in cli(*command, status=2).err
    cli(*command, "--overwrite")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --axu gap", "Did you mean '--aux'"),
        ("train --pooling power", "belongs to recipe=mean_teacher"),
        ("train --recipe mean_teacher --pooling powr", "Did you mean 'power'"),
        ("train --augment apss", "Did you mean 'aps'"),
        ("train --dataset nowhere", "nowhere"),
        ("train --clip-seconds 1000", "120"),
        ("separate --batch 0", "batch cannot be"),
        ("ensemble one", "two runs or more"),
        ("sweep --vary aux", "Give a list of values for aux"),
        ("sweep --variant full gap", "as NAME=VALUE"),
        ("sweep --preset hung", "Did you mean 'huang'"),
        ("detect nowhere a.wav", "holds no trained detector"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, words, message):
    assert message in cli(*words.split(), status=2).err
    assert not list(tmp_path.iterdir())


def test_light_commands_do_not_load_torch(demo):
    labels = str(demo / "metadata/validation/validation.tsv")
    code = f"""import sys; from sed_nb.cli.main import main
assert main(["evaluate", {labels!r}, {labels!r}]) == 0 and "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_init_delivers_every_notebook(cli, tmp_path):
    cli("init", "new")
    names = {path.stem for path in tmp_path.glob("new/nbs/*.ipynb")}
    assert names >= {"train", "explore", "ensemble", "separate", "sweep"}


def record_whistles(folder, count, seed):
    """Stereo FLAC files of 6 to 14 s with a whistle or two in most; and the events."""
    rng, rate, rows = np.random.default_rng(seed), 22050, []
    folder.mkdir()
    for index in range(count):
        time = np.arange(int(rng.uniform(6, 14) * rate)) / rate
        waveform, name = rng.normal(0, 0.02, len(time)), f"day {index}.flac"
        onsets = [rng.uniform(0.2, 1.5), time[-1] - rng.uniform(1.5, 2.5)] if index % 4 else []
        for onset in onsets:
            inside = (time > onset) & (time < onset + 1)
            waveform += 0.2 * np.sin(2 * np.pi * rng.uniform(1800, 2200) * time) * inside
        rows += [(name, onset, onset + 1, "Sifflet aigu") for onset in onsets] or [
            (name, None, None, None)
        ]
        sf.write(folder / name, np.column_stack([waveform, waveform]), rate)
    return pd.DataFrame(rows, columns=["filename", "onset", "offset", "event_label"])


BRIEFLY = {
    "guided": {"steps": 60, "channels": "8,8,16", "teacher_channels": "4,4,8,8,8"},
    "mean_teacher": {"steps": 60, "channels": "8,8,16,16", "batch": "8,8,8"},
    "best": {"steps": 70, "channels": "4,8,8,16", "members": 1, "batch": "8,8,8"},
}


@pytest.mark.parametrize(
    ("kind", "recipe"),
    [("strong", "mean_teacher"), *product(["strong", "weak"], ["guided", "best"])],
)
def test_from_own_recordings_to_a_detector(cli, tmp_path, kind, recipe):
    """The guide in docs/data.md, with one class, one kind of label and recordings of many lengths."""
    events = record_whistles(tmp_path / "recordings", 24, seed=0)
    tags = events.groupby("filename")["event_label"].first().reset_index(name="event_labels")
    (events if kind == "strong" else tags).to_csv("labels.csv", sep=";", decimal=",", index=False)
    record_whistles(tmp_path / "new", 8, seed=1).to_csv("truth.csv", index=False)

    cli("data", "add", "garden", "recordings", "labels.csv")
    assert "No problems" in cli("data", "check", "garden").out
    short = options(BRIEFLY[recipe] | {"clip_seconds": 4, "run_dir": "runs/garden"})
    with evaluate_once():
        assert "are dropped" in cli("train", "--dataset", "garden", "--recipe", recipe, *short).err
    cli("detect", "runs/garden", "new", "--output", "found.csv")

    scores = json.loads(cli("evaluate", "truth.csv", "found.csv", "--json").out)
    assert scores["event_f1" if kind == "strong" else "tagging_f1"] > 0.8
    assert read_labels("found.csv").classes == ["Sifflet aigu"]
    sides = [set(digests) for digests in sed_nb.open_run("runs/garden").data["digests"].values()]
    assert len(sides) == 3 and sum(map(len, sides)) == len(set.union(*sides)) == 24
