"""A run's files: damaged, left half written, changed while open, or moved."""

import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers.runs import evaluate_every, tiny, weights
from safetensors import safe_open
from safetensors.torch import save_file

import sed_nb
from sed_nb.core.files import cache_folder, clear_partials
from sed_nb.core.user_error import UserError
from sed_nb.data.augment import AUGMENTATIONS, Transform, Variant
from sed_nb.data.shifts import STEP_AUGMENTATIONS
from sed_nb.decoding.tuning import decoded_counts
from sed_nb.training.train import train


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def stopped(few, tmp_path_factory):
    """The settings of a run that was interrupted at step 3 of 5, and its folder."""
    settings = tiny(
        few, steps=5, checkpoint="best", batch="1,1,1", clip_seconds=1, decoding="tuned"
    )
    folder = tmp_path_factory.mktemp("stopped") / "run"
    with pytest.MonkeyPatch.context() as patch:
        evaluate_every(3, patch)
        train(settings | {"run_dir": folder}, lambda history: signal.raise_signal(signal.SIGINT))
    return settings, folder


def zero_second_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


@pytest.mark.parametrize("has_digest", [True, False])
@pytest.mark.parametrize("lost", ["model/teacher", "model/student.main.bias", "moments", "best"])
def test_a_checkpoint_that_lacks_tensors_is_refused(stopped, lost, has_digest):
    path = shutil.copytree(stopped[1], Path("run")) / "checkpoint.safetensors"
    with safe_open(path, "pt") as file:
        names, about = file.keys(), file.metadata()
        kept = {name: file.get_tensor(name).clone() for name in names if not name.startswith(lost)}
    assert len(kept) < len(names)
    save_file(kept, path, about if has_digest else {"counters": about["counters"]})
    with pytest.raises(UserError, match="checkpoint.safetensors.*lacks"):
        train(stopped[0] | {"run_dir": "run"})
    assert path.exists()


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("weights.safetensors", lambda settings: sed_nb.load("run")),
        ("tuning/scores.safetensors", lambda settings: sed_nb.open_run("run").split("tuning")),
        ("checkpoint.safetensors", lambda settings: train(settings | {"run_dir": "run"})),
    ],
)
def test_arrays_that_are_half_zeroed_are_refused(stopped, name, use):
    zero_second_half(shutil.copytree(stopped[1], Path("run")) / name)
    with pytest.raises(UserError, match=f"{name}.*damaged"):
        use(stopped[0])


def test_an_open_run_stays_as_it_was_when_it_is_finished(stopped):
    shutil.copytree(stopped[1], "run")
    opened, then = sed_nb.open_run("run"), sed_nb.open_run(stopped[1])
    finished = train(stopped[0] | {"run_dir": "run", "checkpoint": "best"})
    assert finished.history["step"].tolist() == [3, 5] and opened.history["step"].tolist() == [3]
    scores = opened.detector.predict_files(opened.split().paths).frame_scores
    assert np.array_equal(scores, then.split().predictions.frame_scores)
    assert np.array_equal(scores, opened.split().predictions.frame_scores)
    assert opened.detector.decoder == then.decoder

    shutil.rmtree("run")
    shutil.copytree(stopped[1], "run")
    with pytest.raises(UserError, match="Open it again"):
        finished.split()


def test_a_moved_project_keeps_its_sound_and_takes_no_other(few, tmp_path):
    shutil.copytree(few, "before/data/mine")
    train(tiny(Path("before/data/mine"), run_dir="before/runs/a"))
    moved = Path("before").rename("after").absolute()
    run = sed_nb.open_run(moved / "runs/a")
    for split in run.splits:
        assert all(p.is_file() and moved in p.parents for p in run.split(split).paths.values())

    other = min(moved.glob("data/mine/audio/train/weak/*.wav"))
    for path in run.split().paths.values():
        shutil.copy(other, path)
    assert not any(p.exists() for p in sed_nb.open_run(run.folder).split().paths.values())


def test_an_edited_augmentation_is_computed_anew(few, tmp_path, monkeypatch):
    def trained(decibels, between=(0, 1)):
        @dataclass(frozen=True)
        class Gain(Transform):
            share: float

            def audio(self, waveform, sample_rate):
                return waveform * 10 ** (self.share * decibels / 20)

        monkeypatch.setitem(AUGMENTATIONS, "gain", (Variant("gain", Gain, between),))
        return weights(train(tiny(few, augment="gain")))

    first, edited = trained(-20), trained(-40)
    shards = set(cache_folder().glob("features/*"))
    assert trained(-20) == first != edited and set(cache_folder().glob("features/*")) == shards
    assert trained(-20, between=(1, 2)) != first
    monkeypatch.setenv("SED_NB_CACHE", str(tmp_path / "cold"))
    assert trained(-40) == edited


def test_a_name_with_capitals_can_be_selected(few, monkeypatch):
    calls = []
    monkeypatch.setitem(STEP_AUGMENTATIONS, "SpecAug", lambda e, rng: calls.append(1) or e)
    assert train(tiny(few, augment="SpecAug")).settings["augment"] == ["specaug"] and calls


def test_what_a_killed_writer_leaves_is_cleared_and_a_live_ones_is_not(tmp_path):
    program = """
from pathlib import Path
from sed_nb.core.files import atomic
with atomic(Path("out/result")) as partial:
    partial.write_text("half")
    print(partial, flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as writer:
        partial = Path(writer.stdout.readline().strip())
        clear_partials(Path("out"))
        assert partial.read_text() == "half"
        writer.kill()
    clear_partials(Path("out"))
    assert not list(Path("out").iterdir())


def test_resuming_clears_the_runs_and_the_caches_leftovers(stopped):
    folder = shutil.copytree(stopped[1], Path("run"))
    places = [folder, folder / "validation", cache_folder() / "features"]
    for place in places:
        (place / ".0123abcd.partial").write_bytes(b"half")
    train(stopped[0] | {"run_dir": folder})
    assert not [path for place in places for path in place.glob("*.partial")]


def test_the_learning_curve_ends_at_the_runs_own_score_on_the_tuning_clips(tiny_run):
    split, last = tiny_run.split("tuning"), tiny_run.history.iloc[-1]
    score = decoded_counts(split.labels, split.predictions, tiny_run.decoder).macro.f1
    assert last["tuning/tuned_event_f1"] == pytest.approx(score, abs=0.01)
    assert last["tuning/event_f1"] < score - 0.02


def test_a_run_is_logged_to_tensorboard(few, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = sed_nb.train(**tiny(few, tracker="tensorboard", run_dir=tmp_path / "run"))
    log = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    [loss], [result] = log.Scalars("loss/main"), log.Scalars("result/segment_f1")
    assert (loss.step, loss.value) == (3, pytest.approx(run.history["loss/main"][0]))
    assert result.value == pytest.approx(run.metrics["segment_f1"])
