"""Whole runs: the papers' sizes, repeatability, and all that can go wrong on the way."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf
import torch
from helpers.runs import TINY, tiny, weights

import sed_nb
from sed_nb.core.files import cache_folder
from sed_nb.core.user_error import UserError
from sed_nb.models.pooling import POOLINGS, Pooling
from sed_nb.training.train import train


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(settings):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    return [
        sys.executable,
        "-c",
        "from sed_nb.cli.main import main; exit(main())",
        "train",
        *options,
    ]


@pytest.mark.parametrize("sedb", [False, True])
@pytest.mark.parametrize("aux", ["none", "gap", "gmp"])
def test_huangs_networks_take_steps(few, aux, sedb):
    run = sed_nb.train(
        dataset=few, size="paper", aux=aux, sedb=sedb, steps=2, batch="1,1,1", clip_seconds=5
    )
    branches = {"teacher", "main", aux, "sedb" if sedb else "none"} - {"none"}
    assert {name for name in run.history if "loss/" in name} == {
        f"loss/{name}" for name in branches
    }
    assert run.detector.network.encoder.width == 160 and run.decoder.passes == 2


@pytest.mark.parametrize("activation", ["cg", "glu"])
@pytest.mark.parametrize("augment", ["aps", "atr", "drc"])
def test_lius_networks_take_steps(few, augment, activation):
    model = {"recipe": "mean_teacher", "augment": augment, "activation": activation}
    run = sed_nb.train(dataset=few, size="paper", steps=2, batch="1,1,1", clip_seconds=5, **model)
    assert run.history["exponent/all"].iloc[-1] != 1 and run.metrics["psds1"] is not None
    assert run.detector.clip.grid.hop == 0.033


@pytest.mark.parametrize("recipe", TINY)
def test_a_killed_run_resumes_to_the_same_weights(few, tmp_path, recipe):
    settings = tiny(few, recipe, steps=110)
    with subprocess.Popen(command(settings), stderr=subprocess.DEVNULL) as process:
        while not list(tmp_path.glob("runs/*/checkpoint.safetensors")):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    [folder] = tmp_path.glob("runs/*")
    with pytest.raises(UserError, match="unfinished"):
        sed_nb.open_run(folder)

    resumed, undisturbed = train(settings), train(settings)
    assert resumed.folder == folder != undisturbed.folder
    assert weights(resumed) == weights(undisturbed) != weights(train(settings | {"seed": 1}))
    assert resumed.history.drop(columns="seconds").equals(
        undisturbed.history.drop(columns="seconds")
    )


def test_an_interrupted_run_is_usable_and_resumes(few):
    settings = tiny(few, steps=110)
    run = train(settings, on_history=lambda h: len(h) == 1 and signal.raise_signal(signal.SIGINT))
    assert run.metrics["train_steps"] == 50 and "interrupted" in run.caption()
    assert list(run.detector.detect(np.zeros(16000), 16000)) == [
        "onset",
        "offset",
        "event_label",
        "confidence",
    ]
    resumed = train(settings)
    assert resumed.folder == run.folder and not resumed.metrics["interrupted"]
    assert weights(resumed) == weights(train(settings))


@pytest.mark.parametrize("fail_at", range(0, 22, 2))
def test_a_full_disk_at_any_write_costs_only_time(few, tmp_path, monkeypatch, fail_at):
    expected = weights(train(tiny(few, run_dir="undisturbed")))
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


def test_a_shared_or_damaged_cache_changes_nothing(few, tmp_path, monkeypatch):
    expected = weights(train(tiny(few)))
    monkeypatch.setenv("SED_NB_CACHE", str(tmp_path / "cold"))
    processes = [subprocess.Popen(command(tiny(few, run_dir=name))) for name in "ab"]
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
    held, papers = train(tiny(few)), train(tiny(few, tune_on="validation"))
    assert not set(held.data["digests"]["tuning"]) & set(held.data["digests"]["validation"])
    assert "tuned on" in papers.caption() and "tuned on" not in held.caption()
    retuned = held.with_decoder(held.decoder.changed([0], threshold=0.01, gate=0), "validation")
    assert "tuned on" in retuned.caption() and retuned.detector.decoder.thresholds[0] == 0.01
    assert retuned.metrics["tuned_on"] == "validation" and weights(retuned) == weights(held)


def test_a_budget_in_minutes_ends_the_run_at_the_end_of_the_schedule(few):
    run = train(tiny(few, steps=None, minutes=0.05))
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
