"""A run on some of the classes, whose events are short: its collar, its metrics and its warnings."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile as sf
from helpers.runs import tiny

import sed_nb
from sed_nb import UserError
from sed_nb.cli.main import main
from sed_nb.viz import report
from sed_nb.viz.differences import paired

LENGTHS = {"short call": 0.05, "Owl": 0.06, "Rain": 1.0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("calls"), np.random.default_rng(0)
    manifest = ["dataset,split,kind,audio,labels"]
    for split, size in {"train": 8, "validation": 5}.items():
        (folder / split).mkdir()
        rows = ["filename,onset,offset,event_label"]
        for n in range(size):
            sf.write(folder / split / f"{n}.wav", rng.uniform(-0.1, 0.1, 32000), 16000)
            names = [name for name in LENGTHS if name != "Owl" or n < 3]
            rows += [f"{n}.wav,0.5,{0.5 + LENGTHS[name]},{name}" for name in names]
        (folder / f"{split}.csv").write_text("\n".join(rows))
        manifest.append(f"calls,{split},strong,{split},{split}.csv")
    (folder / "calls.csv").write_text("\n".join(manifest))
    return folder


def train(folder, name="run", **settings):
    settings = {"classes": "short call, Owl", "run_dir": folder / name} | settings
    return sed_nb.train(**tiny(folder / "calls.csv", **settings))


@pytest.fixture(scope="module")
def run(folder):
    return train(folder)


def test_the_run_has_the_chosen_classes_and_their_collar(run):
    assert run.classes == run.detector.classes == run.settings["classes"] == ["Owl", "short call"]
    for split in run.splits:
        assert (run.split(split).labels.classes, run.split(split).labels.collar) == (
            run.classes,
            0.02,
        )
    assert "collar" not in run.settings and "collar 0.02 s" in report.summary(run).data


def test_metrics_are_what_detect_and_evaluate_give(run, folder, tmp_path, capsys):
    found = str(tmp_path / "found.tsv")
    assert main(["detect", str(run.folder), str(folder / "validation"), "--output", found]) == 0
    command = ["evaluate", str(folder / "validation.csv"), found, "--json", "--only"]
    capsys.readouterr()
    assert main([*command, "short call,Owl"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores == {key: run.metrics[key] for key in scores} and scores["collar"] == 0.02
    assert main([*command, "owl"]) == 2 and "Owl, Rain, short call" in capsys.readouterr().err


def test_a_wrong_class_lists_the_choices(folder):
    with pytest.raises(UserError, match="Unknown class 'short'.*Owl, Rain, short call"):
        train(folder, "wrong", classes="short")


@pytest.mark.parametrize("change", [{"classes": "auto"}, {"classes": "Owl"}, {"collar": 0.2}])
def test_other_classes_or_another_collar_are_another_run(run, folder, change):
    with pytest.raises(UserError, match=f"other settings.*{next(iter(change))} is"):
        train(folder, **change)


def test_runs_with_different_collars_are_not_fused_or_paired(run, folder):
    wide = train(folder, "wide", collar=0.2)
    assert wide.metrics["collar"] == wide.split("tuning").labels.collar == 0.2
    with pytest.raises(UserError, match="different collars"):
        sed_nb.fuse([run, wide], folder / "fused")
    with pytest.raises(UserError, match="different collars"):
        paired([run, wide])


def test_warnings_are_printed_and_follow_the_decoder(run, folder, capsys):
    train(folder, classes=["Owl", "short call"])
    assert "fewer than 5 validation recordings: Owl (3)." in capsys.readouterr().err
    for gate in (0.0, 1.0):
        decoder = replace(run.decoder, thresholds=(gate, gate), gates=(gate, gate))
        copy = run.with_decoder(decoder, "tuning", folder / f"gate {gate}")
        warnings = copy.metrics["warnings"]
        assert "Owl (2)." in warnings["few_training_recordings"]
        assert ("Owl, short call" in warnings.get("never_fires", "")) == (gate == 1)
    assert warnings["never_fires"] in report.summary(copy).data
