"""Whole runs: the papers' sizes, repeatability, and all that can go wrong on the way."""

import errno
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf
import torch
from helpers.runs import TINY, evaluate_every, options, tiny, weights

import sed_nb
from sed_nb.core.files import cache_folder
from sed_nb.core.user_error import UserError
from sed_nb.models.pooling import POOLINGS, Pooling
from sed_nb.training.train import train


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


TWO_STEPS = {"steps": 2, "batch": "1,1,1", "clip_seconds": 1, "decoding": "paper"}
COMMAND = "from sed_nb.cli.main import main; exit(main())"
KILLED_AT_STEP_4 = f"""
import signal
from sed_nb.training import loop
loop.EVALUATION_STEPS, step = 3, loop.Loop.step
loop.Loop.step = lambda self, stage: step(self, stage) if stage.step < 4 else signal.raise_signal(9)
{COMMAND}"""


@pytest.mark.parametrize("sedb", [False, True])
@pytest.mark.parametrize("aux", ["none", "gap", "gmp"])
def test_huangs_networks_take_steps(few, aux, sedb):
    run = sed_nb.train(dataset=few, size="paper", aux=aux, sedb=sedb, **TWO_STEPS)
    branches = {"teacher", "main", aux, "sedb" if sedb else "none"} - {"none"}
    assert {name for name in run.history if "loss/" in name} == {
        f"loss/{name}" for name in branches
    }
    assert run.detector.network.encoder.width == 160 and run.decoder.passes == 2


@pytest.mark.parametrize("activation", ["cg", "glu"])
@pytest.mark.parametrize("augment", ["aps", "atr", "drc"])
def test_lius_networks_take_steps(few, augment, activation):
    model = {"recipe": "mean_teacher", "augment": augment, "activation": activation}
    run = sed_nb.train(dataset=few, size="paper", **TWO_STEPS, **model)
    assert run.history["exponent/all"].iloc[-1] != 1 and run.metrics["psds1"] is not None
    assert run.detector.clip.grid.hop == 0.033


@pytest.mark.parametrize("recipe", TINY)
def test_a_killed_run_resumes_to_the_same_weights(few, python, tmp_path, monkeypatch, recipe):
    evaluate_every(3, monkeypatch)
    settings = tiny(few, recipe, steps=8)
    killed = subprocess.run([python, "-c", KILLED_AT_STEP_4, "train", *options(settings)])
    assert killed.returncode == -signal.SIGKILL
    assert list(tmp_path.glob("runs/*/checkpoint.safetensors"))
    [folder] = tmp_path.glob("runs/*")
    with pytest.raises(UserError, match="unfinished"):
        sed_nb.open_run(folder)

    resumed, undisturbed = train(settings), train(settings)
    assert resumed.folder == folder != undisturbed.folder
    assert weights(resumed) == weights(undisturbed) != weights(train(settings | {"seed": 1}))
    assert resumed.history.drop(columns="seconds").equals(
        undisturbed.history.drop(columns="seconds")
    )


def test_an_interrupted_run_is_usable_and_resumes(few, monkeypatch):
    evaluate_every(3, monkeypatch)
    settings = tiny(few, steps=8)
    run = train(settings, on_history=lambda h: len(h) == 1 and signal.raise_signal(signal.SIGINT))
    assert run.metrics["train_steps"] == 3 and "interrupted" in run.caption()
    assert list(run.detector.detect(np.zeros(16000), 16000)) == [
        "onset",
        "offset",
        "event_label",
        "confidence",
    ]
    resumed = train(settings)
    assert resumed.folder == run.folder and not resumed.metrics["interrupted"]
    assert weights(resumed) == weights(train(settings))


@pytest.fixture(scope="module")
def expected(few, tmp_path_factory):
    """The weights of an undisturbed run."""
    return weights(train(tiny(few, run_dir=tmp_path_factory.mktemp("runs") / "undisturbed")))


@pytest.mark.parametrize("fail_at", range(0, 22, 2))
def test_a_full_disk_at_any_write_costs_only_time(few, expected, tmp_path, monkeypatch, fail_at):
    monkeypatch.setenv("SED_NB_CACHE", str(tmp_path / "cold"))
    writes, replace = iter(range(1000)), os.replace

    def fill_up(partial, path):
        if next(writes) >= fail_at:
            os.truncate(partial, 5)
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(partial, path)

    with monkeypatch.context() as full, pytest.raises(OSError, match="No space") as failure:
        full.setattr(os, "replace", fill_up)
        train(tiny(few, run_dir="run"))
    assert tmp_path in Path(failure.value.filename).parents and "partial" not in str(failure.value)
    assert not list(tmp_path.rglob("*.partial"))
    assert weights(train(tiny(few, run_dir="run"))) == expected


def test_a_shared_or_damaged_cache_changes_nothing(few, expected, python, tmp_path, monkeypatch):
    monkeypatch.setenv("SED_NB_CACHE", str(tmp_path / "cold"))
    command = [python, "-c", COMMAND, "train", *options(tiny(few))]
    processes = [subprocess.Popen([*command, "--run-dir", name]) for name in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    assert weights(sed_nb.open_run("a")) == weights(sed_nb.open_run("b")) == expected

    for index, path in enumerate(sorted(cache_folder().glob("*/*"))):
        content = path.read_bytes()
        path.write_bytes(content[:-100] if index % 2 else bytes(100) + content[100:])
    assert weights(train(tiny(few))) == expected


def test_changed_audio_under_an_old_name_is_noticed(few, tmp_path, monkeypatch):
    data = Path(shutil.copytree(few, tmp_path / "data"))
    before = train(tiny(data, run_dir="before"))
    for path in data.glob("audio/train/weak/*.wav"):
        stat = path.stat()
        sf.write(path, sf.read(path)[0][::-1], 16000)
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(UserError, match="other recordings"):
        train(tiny(data, run_dir="before"))
    after = weights(train(tiny(data)))
    monkeypatch.setenv("SED_NB_CACHE", str(tmp_path / "cold"))
    assert weights(before) != after == weights(train(tiny(data)))


def test_a_finished_run_is_never_overwritten(few):
    first = train(tiny(few, run_dir="run"))
    written = {path: path.stat().st_mtime_ns for path in first.folder.rglob("[!.]*.*")}
    assert train(tiny(few, run_dir="run")).metrics == first.metrics
    with pytest.raises(UserError, match="seed is 0, not 1"):
        train(tiny(few, run_dir="run", seed=1))
    assert written == {path: path.stat().st_mtime_ns for path in written}


def test_a_loss_that_is_not_finite_stops_the_run(few):
    with pytest.raises(UserError, match="stopped being finite"):
        train(tiny(few, learning_rate=1e30, steps=40))


def test_missing_clips_are_counted_and_coverage_is_carried(few, tmp_path):
    data = Path(shutil.copytree(few, tmp_path / "data"))
    min(data.glob("audio/train/weak/*.wav")).unlink()
    min(data.glob("audio/validation/*.wav")).write_text("not audio")
    run = train(tiny(data))
    assert run.metrics["coverage"] == 5 / 6 and "5 of 6" in run.caption()
    assert any("weak: left out 1 recording" in note for note in run.data["notes"])


def test_only_the_papers_protocol_tunes_on_validation_and_it_says_so(few):
    settings = tiny(few, decoding="tuned")
    held, papers = train(settings), train(settings | {"tune_on": "validation"})
    assert not set(held.data["digests"]["tuning"]) & set(held.data["digests"]["validation"])
    assert "tuned on" in papers.caption() and "tuned on" not in held.caption()
    retuned = held.with_decoder(held.decoder.changed([0], threshold=0.01, gate=0), "validation")
    assert "tuned on" in retuned.caption() and retuned.detector.decoder.thresholds[0] == 0.01
    assert retuned.metrics["tuned_on"] == "validation" and weights(retuned) == weights(held)


def test_a_budget_in_minutes_ends_the_run_at_the_end_of_the_schedule(few):
    run = train(tiny(few, steps=None, minutes=0.02))
    assert (
        not run.metrics["interrupted"]
        and run.history["learning_rate"].iloc[-1] < run.settings["learning_rate"]
    )


def test_a_users_own_pooling_trains_and_is_asked_for_by_name(few, monkeypatch):
    class Loudest(Pooling):
        def log_weights(self, logits, embeddings):
            return logits

    with monkeypatch.context() as registered:
        registered.setitem(POOLINGS, "loudest", Loudest)
        run = train(tiny(few, "mean_teacher", pooling="loudest"))
        assert isinstance(run.detector.network.pooling, Loudest)
    with pytest.raises(UserError, match=r"POOLINGS.register\('loudest'\)"):
        sed_nb.load(run.folder)


def test_a_moved_run_opens_and_holds_only_plain_files(tiny_run, tmp_path):
    moved = sed_nb.open_run(shutil.copytree(tiny_run.folder, tmp_path / "moved"))
    assert {path.suffix for path in moved.folder.rglob("[!.]*.*")} == {
        ".json",
        ".csv",
        ".tsv",
        ".safetensors",
    }
    assert json.loads((moved.folder / "config.json").read_text())["format"] == 1
    state = torch.get_rng_state()
    assert moved.detector.classes == tiny_run.classes and torch.equal(state, torch.get_rng_state())
    assert set(moved.split().predictions.details) == {"attention", "main", "gap", "sedb"}
