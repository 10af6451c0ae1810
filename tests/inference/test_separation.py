"""Separators, and detectors that listen through one."""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import papermill
import pytest
import soundfile as sf
import torch
from helpers import NOTEBOOKS
from helpers.runs import evaluate_every, evaluate_once

import sed_nb
from sed_nb.cli.main import main
from sed_nb.core.user_error import UserError
from sed_nb.data.audio import read_audio
from sed_nb.data.demo import ensure_demo
from sed_nb.data.manifest import add_split
from sed_nb.data.mixer import Mixer, write_soundscapes
from sed_nb.data.mixer.synthesis import synthetic_bank
from sed_nb.inference.separator import Separator
from sed_nb.inference.store import load_separator, save_separator
from sed_nb.models.masking import MaskingNetwork
from sed_nb.training.fuse import fuse
from sed_nb.training.run.folders import find_runs
from sed_nb.training.separation import SPECS, train_separator
from sed_nb.training.separator_config import SeparatorConfig, parse_separator_settings
from sed_nb.viz import report, separation
from sed_nb.viz.compare_view import CompareView

NOTEBOOK = NOTEBOOKS / "separate.ipynb"
SYNTHETIC = "audio/train/synthetic20/soundscapes"
DETECTOR = {"channels": "8,8,16", "teacher_channels": "4,4,4,4,4", "batch": "4,2,1", "sedb": True}
DETECTOR |= {"clip_seconds": 2}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("separation")


@pytest.fixture(scope="module")
def trained(few, folder):
    settings = {"steps": 10, "clip_seconds": 2, "run_dir": folder / "separator"}
    return train_separator(settings | {"dataset": few})


def detector(dataset, **settings):
    return sed_nb.train(**DETECTOR | {"dataset": dataset, "steps": 2} | settings)


@pytest.fixture(scope="module")
def plain(few, folder):
    return detector(few, run_dir=folder / "plain")


@pytest.fixture(scope="module")
def listening(few, trained, folder):
    """An SS-SED run, whose separator's own folder has since gone."""
    copy = shutil.copytree(trained.folder, folder / "gone")
    run = detector(few, separator=copy, steps=20, run_dir=folder / "listening")
    shutil.rmtree(copy)
    return run


def check_metrics(run, dataset, capsys):
    """`metrics.json` is what `detect` and then `evaluate` give."""
    found, truth = f"{run.name}.tsv", dataset / "metadata/validation/validation.tsv"
    assert (
        main(["detect", str(run.folder), str(dataset / "audio/validation"), "--output", found]) == 0
    )
    capsys.readouterr()
    assert main(["evaluate", str(truth), found, "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores == {name: run.metrics[name] for name in scores}
    assert Path(found).read_text() == (run.folder / "validation/detections.tsv").read_text()
    return scores


def test_training_helps_on_sources_that_it_never_saw(tmp_path):
    for seed, (split, clips) in enumerate({"train": 100, "validation": 6, "new": 12}.items()):
        mixer = Mixer(synthetic_bank(seed, clips // 6), duration=3, events=(1, 2), snr=(-4, 12))
        labels = write_soundscapes(mixer, tmp_path / split, clips, seed, split != "validation")
        labels.events.to_csv(f"{split}.tsv", sep="\t", index=False)
        if split != "new":
            add_split("mixed", split, f"{split}.tsv", split)
    with evaluate_once():
        trained = train_separator({"dataset": "mixed", "steps": 150})
    assert (trained.metrics["held_out"], trained.separator.seconds) == ("tuning", 3)
    table = trained.separator.score("new")
    untrained = Separator(MaskingNetwork(SPECS["small"]), 3).score("new")
    assert table["improvement"].mean() > max(3, untrained["improvement"].mean() + 1)

    stems = (tmp_path / "new/00000_events").glob("foreground*")
    reference = sum(sf.read(path)[0] for path in stems)
    estimate = trained.separator.separate("new/00000.wav").foreground
    target = reference * (reference @ estimate) / (reference @ reference)
    by_hand = 20 * np.log10(np.linalg.norm(target) / np.linalg.norm(target - estimate))
    assert table["separated"].iloc[0] == pytest.approx(by_hand, abs=0.1)


def test_the_baselines_network_takes_a_step(few):
    run = train_separator({"dataset": few, "size": "paper", "steps": 1, "clip_seconds": 1})
    assert (run.settings["batch"], run.history["learning_rate"][0]) == (3, 1e-4)
    assert run.separator.network.spec.hop_length == 128 and find_runs() == []


def test_an_interrupted_separator_resumes_to_the_same_weights(few, monkeypatch):
    evaluate_every(3, monkeypatch)
    settings = {"dataset": few, "steps": 5, "clip_seconds": 1, "batch": 1}
    stopped = train_separator(
        settings, lambda h: len(h) == 1 and signal.raise_signal(signal.SIGINT)
    )
    assert stopped.metrics["interrupted"] and "interrupted" in stopped.caption()
    resumed, whole = train_separator(settings), train_separator(settings)
    assert resumed.folder == stopped.folder != whole.folder
    assert resumed.separator.digest == whole.separator.digest
    with pytest.raises(UserError, match="other settings"):
        train_separator(settings | {"remix": "false", "run_dir": whole.folder})


def test_it_sets_clips_aside_if_no_held_out_one_has_stems(few, trained, tmp_path):
    copy = shutil.copytree(few, tmp_path / "copy")
    for stems in trained.scores.index:
        shutil.rmtree(copy / SYNTHETIC / Path(stems).name)
    run = train_separator({"dataset": copy, "steps": 1})
    train, held = set(run.separator.trained_on), set(run.data["digests"]["held_out"])
    assert held and not train & held and train | held == set(trained.separator.trained_on)


def test_missing_and_broken_stems_are_named(few, demo, tmp_path):
    with pytest.raises(UserError, match="no training clip with stems"):
        train_separator({"dataset": demo})
    copy = shutil.copytree(few, tmp_path / "copy")
    [stem] = copy.glob(f"{SYNTHETIC}/strong_00001_events/foreground0_*.wav")
    sf.write(stem, np.zeros(100), 16000)
    with pytest.raises(UserError, match="strong_00001_events.*as long as its clip"):
        train_separator({"dataset": copy})
    stem.write_text("not audio")
    with pytest.raises(UserError, match=f"{stem.name}: cannot be read"):
        train_separator({"dataset": copy})
    assert not (tmp_path / "runs").exists()


def test_a_long_recording_is_separated_as_it_streams(trained):
    taken = []

    def endless(rate):
        while True:
            taken.append(rate)
            yield np.random.default_rng(len(taken)).normal(0, 0.1, rate).astype(np.float32)

    blocks, seconds = iter(trained.separator.stream(endless, 44100)), 0
    while seconds < 30:
        seconds += len(next(blocks)) / 44100
        assert len(taken) < seconds + 5


def test_a_detector_carries_its_separator(listening, trained, few, capsys):
    assert check_metrics(listening, few, capsys)["segment_f1"] > 0
    clip = few / "audio/validation/validation_00000.wav"
    carried = sed_nb.load(listening.folder)
    bare = replace(carried, foreground=None)
    expected = bare.predict(trained.separator.separate(clip).foreground, 16000).frame_scores
    assert np.array_equal(carried.predict(read_audio(clip, 16000), 16000).frame_scores, expected)
    assert not np.array_equal(bare.predict(clip).frame_scores, expected)
    assert carried.detect(np.zeros(80000), 16000).empty and carried.detect([], 16000).empty

    shutil.copytree(listening.folder, "copy")
    save_separator(Separator(MaskingNetwork(SPECS["small"]), 4), Path("copy/separator"))
    with pytest.raises(UserError, match="is not the separator"):
        sed_nb.load("copy")
    shutil.rmtree("copy/separator")
    with pytest.raises(UserError, match="holds no trained separator"):
        sed_nb.load("copy")


def test_it_fuses_with_an_ordinary_run(listening, plain, few, capsys):
    ensemble = fuse([plain, listening], "both")
    check_metrics(ensemble, few, capsys)
    assert "separator's training" in ensemble.data["digests"]


def test_features_and_runs_are_told_apart_by_the_separators_weights(few, trained, plain, listening):
    other = load_separator(trained.folder)
    with torch.no_grad():
        other.network.mask.steer.bias -= 1
    save_separator(other, Path("other"))
    runs = [plain, detector(few, separator=trained.folder), detector(few, separator="other")]
    assert len({run.history["loss/main"][0] for run in runs}) == 3
    assert "separator" not in plain.settings | plain.data

    for run, separator in [(runs[1], "other"), (runs[1], "none"), (plain, "other")]:
        with pytest.raises(UserError, match="holds a run with (another|no) separator"):
            detector(few, separator=separator, run_dir=run.folder)
    moved = detector(few, separator=trained.folder, steps=20, run_dir=listening.folder)
    assert moved.metrics == listening.metrics


def test_no_detector_is_tuned_or_scored_on_a_separators_clips(few, trained, listening):
    seen, digests = set(trained.separator.trained_on), listening.data["digests"]
    assert seen == set(digests["separator's training"]) == set(digests["strongly labelled"])
    assert listening.data["splits"]["separator's training"]["role"] == "train"
    for role in ("tuning", "validation"):
        assert not seen & set(digests[role])
        save_separator(Separator(trained.separator.network, 4, (digests[role][0],)), Path(role))
        with pytest.raises(UserError, match=f"trained on 1 of this run's {role} clips"):
            detector(few, separator=role)
    with pytest.raises(UserError, match="holds no trained separator"):
        detector(few, separator=listening.folder)


def test_the_baselines_sources_stand_in_for_their_recordings(few, plain, tmp_path, capsys):
    """Each source here is its recording backwards, and a little longer."""
    copy = shutil.copytree(few, tmp_path / "copy", ignore=shutil.ignore_patterns("*_events"))
    with pytest.raises(UserError, match="synthetic20.separated_sources.strong_0000._events"):
        detector(copy, separator="baseline")
    for path in list(copy.rglob("*.wav")):
        folder = path.parent
        root = folder.parent if folder.name == "soundscapes" else Path(f"{folder}_ss")
        (events := root / f"separated_sources/{path.stem}_events").mkdir(parents=True)
        sf.write(events / "1.wav", np.pad(sf.read(path, dtype="int16")[0][::-1], (0, 900)), 16000)
    run = detector(copy, separator="baseline")
    assert run.history["loss/main"][0] != plain.history["loss/main"][0]
    assert run.data["digests"] == plain.data["digests"]

    clip = copy / "audio/validation/validation_00000.wav"
    heard = run.detector.predict(clip).frame_scores
    bare = replace(run.detector, foreground=None)
    assert np.array_equal(heard, bare.predict(read_audio(clip, 16000)[::-1], 16000).frame_scores)

    ensemble = fuse([plain, run], "both")
    shutil.copy(clip, "elsewhere.wav")
    for system in (run, ensemble):
        check_metrics(system, copy, capsys)
        with pytest.raises(UserError, match="no waveform"):
            system.detector.detect(np.ones(16000), 16000)
        assert main(["detect", str(system.folder), "elsewhere.wav"]) == 1
        assert "has no separated source" in capsys.readouterr().err


def test_a_recording_of_ones_own_is_shown_with_any_reference(trained, few, demo):
    own = separation.recording(trained, demo / "audio/validation/validation_00000.wav", start=8)
    assert [len(sound) for sound in own.sounds.values()] == [32000] * 3
    mixed = separation.recording(trained, few / SYNTHETIC / "strong_00000.wav", seconds=2)
    assert "Reference foreground" in mixed.sounds
    with pytest.raises(UserError, match="no sound after 30"):
        separation.recording(trained, few / SYNTHETIC / "strong_00000.wav", start=30)


def test_a_separator_is_not_taken_for_a_detector(trained, plain, listening, few, capsys):
    for folder in (trained.folder, listening.folder / "separator"):
        for use in (sed_nb.open_run, sed_nb.load, lambda own: fuse([plain, own]), CompareView):
            with pytest.raises(UserError, match="holds a separator"):
                use(folder)
    assert main(["detect", str(trained.folder), str(few / "audio/validation")]) == 2
    assert "holds a separator" in capsys.readouterr().err


def test_mistakes_are_named(trained, capsys):
    assert main(["separate", "--step", "5"]) == 2
    assert "Did you mean '--steps'" in capsys.readouterr().err
    with pytest.raises(UserError, match="no stems to score"):
        trained.separator.score([])


def test_its_curves_are_drawn_as_it_trains(few, monkeypatch):
    drawn = []
    monkeypatch.setattr(report, "in_live_notebook", lambda: True)
    monkeypatch.setattr(report, "display", lambda *_, **__: SimpleNamespace(update=drawn.append))
    settings = {"dataset": few, "steps": 2, "clip_seconds": 2}
    first = train_separator(settings, report.live_curves(separation.scores_figure)).history.iloc[0]
    losses, score = drawn[0].axes
    assert losses.lines[0].get_ydata()[0] == pytest.approx(first["loss/foreground"])
    assert first["loss/foreground"] < 0 and losses.get_yscale() == "linear"
    assert score.lines[0].get_ydata()[0] == pytest.approx(first["tuning/si_snr_improvement"])


def test_the_notebook_trains_on_the_demo_set_and_plays_the_result(forking, tmp_path):
    ensure_demo(tmp_path / "data/demo", scale=0.012)
    papermill.execute_notebook(NOTEBOOK, "out.ipynb", {"minutes": 0.01}, progress_bar=False)
    [history] = tmp_path.glob("runs/*-separator/history.csv")
    assert "tuning/si_snr_improvement" in pd.read_csv(history)
    cells = json.loads((tmp_path / "out.ipynb").read_text("utf-8"))["cells"]
    shown = [output.get("data", {}) for cell in cells for output in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) == 3
    assert sum("".join(data.get("text/html", "")).count("<audio") for data in shown) == 8

    [cell] = [cell for cell in cells if "parameters" in cell["metadata"].get("tags", ())]
    exec("".join(cell["source"]), {}, offered := {})
    assert set(offered) == set(SeparatorConfig.model_fields)
    assert parse_separator_settings(offered).given == {"seed": 0, "tracker": "none"}
