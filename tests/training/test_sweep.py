"""Sweeps and the papers' presets, at the smallest size that goes through everything."""

import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import NOTEBOOKS
from tqdm import tqdm

import sed_nb
from sed_nb.cli.main import main
from sed_nb.core.user_error import UserError
from sed_nb.training.config import parse_settings
from sed_nb.training.plan import make_plans
from sed_nb.training.sweep import launch, presets, sweep
from sed_nb.training.train import prepare

TINY = {"steps": 2, "batch": "1,1,1", "clip_seconds": 2, "device": "cpu", "decoding": "paper"}
TINY |= {"front_end": "mel_40ms", "channels": "4,4,4"}
GUIDED = TINY | {"teacher_channels": "2,2,2,2,2"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def grid(few, tmp_path_factory):
    """The arguments of a finished sweep, which no test may change."""
    options = {"vary": {"aux": ["none", "gap"]}, "seeds": 2, "dataset": few, "workers": 0}
    options |= GUIDED | {"sweep_dir": tmp_path_factory.mktemp("sweep"), "metric": "segment_f1"}
    sweep(**options)
    return options


def written(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("*/weights.safetensors")}


def test_the_table_is_of_the_runs_and_none_is_trained_twice(grid):
    before, result = written(grid["sweep_dir"]), sweep(**grid)
    assert written(result.folder) == before and len(before) == 4
    for aux in ("none", "gap"):
        runs = [sed_nb.open_run(result.folder / f"aux-{aux}_{seed}") for seed in (0, 1)]
        assert [(run.settings["aux"], run.settings["seed"]) for run in runs] == [(aux, 0), (aux, 1)]
        scores = [run.metrics["segment_f1"] for run in runs]
        expected = [np.mean(scores), np.std(scores, ddof=1), max(scores)]
        assert np.allclose(result.frame.loc[f"aux={aux}"][2:5].tolist(), expected)
    assert result.frame["deviation"].max() > 0
    text = (result.tables_dir / "segment_f1.tex").read_text()
    assert (
        text == result.to_latex()
        and "few; validation" in text
        and "tuned on 2 other recordings" in text
    )
    with pytest.raises(UserError, match="holds no run"):
        sed_nb.open_run(result.folder)


def test_sweeps_that_share_a_folder_keep_their_own_tables(grid):
    changes = [{}, {"vary": {"aux": ["gap"]}}, {"seeds": 1}, {"against": "aux=gap"}]
    results = [sed_nb.sweep(**grid | own) for own in changes]
    assert len({result.to_markdown() for result in results}) == len(changes)
    for result in results:
        assert (result.tables_dir / "segment_f1.md").read_text("utf-8") == result.to_markdown()
        assert len(pd.read_csv(result.tables_dir / "runs.csv")) == len(result.runs)
    assert sed_nb.sweep(**grid).tables_dir == results[0].tables_dir


def test_options_may_come_as_papermill_gives_them(grid, monkeypatch):
    given = grid | {"estimate": "true", "seeds": 1}
    assert sweep(**given | {"slurm": "false", "sweep_dir": 2024}).folder.name == "2024"
    monkeypatch.setattr(launch.shutil, "which", lambda _: None)
    for slurm, message in [("true", "no sbatch"), ("comment='open", "Cannot read slurm")]:
        with pytest.raises(UserError, match=message):
            sweep(**given, slurm=slurm)


def test_nothing_is_trained_for_a_metric_that_weak_labels_cannot_give(few):
    rows = f"mine,train,weak,{few}/audio/train/weak,{few}/metadata/train/weak.tsv"
    Path("mine.csv").write_text(f"dataset,split,kind,audio,labels\n{rows}\n")
    for options in ({"metric": "psds1"}, {"preset": "liu"}):
        with pytest.raises(UserError, match="labels are weak"):
            sweep(**TINY | options, dataset="mine.csv", workers=0)
    assert not Path("runs").exists()


def test_the_cache_is_sized_first_and_a_full_disk_stops_everything(few, tmp_path, monkeypatch):
    monkeypatch.setenv("SED_NB_CACHE", str(tmp_path))
    monkeypatch.setattr("sed_nb.data.features.storage.free_bytes", lambda _: 1000)
    run = GUIDED | {"dataset": few, "augment": "atr"}
    with pytest.raises(UserError, match="lacks room.* 1.00kB is free") as of_sweep:
        sweep({"aux": ["none", "gap"]}, workers=0, **run)
    assert not Path("runs").exists()
    with pytest.raises(UserError) as of_run:
        sed_nb.train(**run)
    assert str(of_run.value) == str(of_sweep.value) and not list(tmp_path.glob("*/features/*"))

    monkeypatch.setattr("sed_nb.data.features.storage.free_bytes", lambda _: 10**9)
    prepare(make_plans(parse_settings(run))[0])
    size = sum(path.stat().st_size for path in tmp_path.glob("*/features/*"))
    assert f"add {tqdm.format_sizeof(size, 'B')} " in str(of_run.value)


def test_an_estimate_counts_what_is_left_and_writes_nothing(grid, few):
    more = grid | {"seeds": 3, "vary": {"aux": ["gap", "gmp"]}, "estimate": True}
    cost = sweep(**more).frame
    assert cost["to_run"].tolist() == [1, 3] and (cost["seconds"] > 0).all()
    assert len(list(grid["sweep_dir"].glob("aux*"))) == 4

    epochs = {name: value for name, value in GUIDED.items() if name != "steps"}
    epochs |= {"dataset": few, "epochs": 0.6}
    steps = sweep(estimate=True, **epochs).frame["steps"].item()
    assert not Path("runs").exists()
    assert steps == sed_nb.train(**epochs).metrics["train_steps"] > 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vary": "aux gmp gapp"}, "Variant aux=gapp: Unknown aux"),
        ({"vary": None, "variants": "fine aux=gmp; odd pooling=max"}, "would ignore pooling"),
        ({"vary": "augment shift apss"}, "Did you mean 'aps'"),
        ({"vary": "seed 1 2"}, "Give seeds"),
        ({"seeds": "-1,"}, "seed cannot be -1"),
        ({"seeds": 3, "steps": 5}, "steps is 2, not 5"),
        ({"seeds": 3, "against": "aux=gmp"}, "Unknown variant"),
        ({"vary": None, "metric": None, "preset": "huang", "aux": "gap"}, "sets aux itself"),
    ],
)
def test_a_mistake_stops_the_sweep_before_anything_starts(grid, changes, message):
    before = set(grid["sweep_dir"].iterdir())
    with pytest.raises(UserError, match=message):
        sweep(**grid | changes)
    assert set(grid["sweep_dir"].iterdir()) == before


def test_a_killed_run_is_reported_and_the_rest_go_on(few, forking, monkeypatch, capsys):
    start, threads = launch.Job.start, []

    def start_and_kill(job, environment, **options):
        process = start(job, environment, **options)
        threads.append(environment["OMP_NUM_THREADS"])
        if job.folder.name == "doomed_0":
            process.kill()
        return process

    monkeypatch.setattr(launch.Job, "start", start_and_kill)
    for name in ("argparse.py", "sed_nb.py"):
        Path(name).write_text("raise SystemExit('A script of mine was imported.')")
    words = [
        "sweep",
        "--variant",
        "doomed",
        "--variant",
        "a|b",
        "aux=gap",
        "--seeds",
        "1",
        "--sweep-dir",
        "here",
    ]
    words += [f"--{n.replace('_', '-')}={v}" for n, v in (GUIDED | {"dataset": few}).items()]
    assert main([*words, "--workers", "1"]) == 1 and len(threads) == 2
    table = capsys.readouterr().out
    assert "| 0 of 1 " in table and r"| a\|b " in table
    assert "doomed_0 failed: Killed by signal 9" in table and "logs/doomed_0.log" in table
    [runs] = Path("here/tables").glob("*/runs.csv")
    assert pd.read_csv(runs)["status"].tolist() == ["failed", "finished"]

    assert main([*words, "--workers", "0"]) == 0
    assert (
        main(["ensemble", "here/doomed_0", "here/a-b_0", "--weights", "3,1", "--run-dir", "both"])
        == 0
    )
    assert sed_nb.open_run("both").settings["weights"] == [0.75, 0.25]


def test_an_interrupted_sweep_resumes(grid, monkeypatch):
    options, train = grid | {"sweep_dir": "here", "seeds": 1}, launch.train

    def interrupt_the_second(settings):
        if settings["aux"] == "gap":
            signal.raise_signal(signal.SIGINT)
        return train(settings)

    with monkeypatch.context() as patch:
        patch.setattr(launch, "train", interrupt_the_second)
        stopped = sweep(**options)
    assert stopped.interrupted and stopped.runs["status"].tolist() == ["finished", "unfinished"]
    assert "was interrupted" in stopped.to_markdown()
    assert sweep(**options).runs["status"].tolist() == ["finished", "finished"]


def test_the_notebook_shows_the_table(grid, forking):
    given = grid | {"vary": "aux none gap", "against": "aux=gap"}
    options = [str(word) for pair in given.items() for word in ("-p", *pair)]
    command = [sys.executable, "-m", "papermill", NOTEBOOKS / "sweep.ipynb", "out.ipynb"]
    result = subprocess.run([*command, *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert "<th>Against aux=gap (95%)</th>" in Path("out.ipynb").read_text("utf-8")


def test_members_are_ranked_on_the_clips_that_tuned_them(grid, monkeypatch):
    run = sed_nb.open_run(grid["sweep_dir"] / "aux-gap_0")
    asked, counts = [], presets.labelled_counts
    monkeypatch.setattr(presets, "labelled_counts", lambda *a: asked.append(a[0]) or counts(*a))
    presets.ranked([run, replace(run, settings=run.settings | {"tune_on": "validation"})])
    assert [labels.filenames for labels in asked] == [
        run.split(name).labels.filenames for name in ("tuning", "validation")
    ]


def test_desed_is_known_by_its_labels(shared):
    labels = pd.read_csv(shared / "desed-metadata/validation/validation.tsv", sep="\t")
    classes, clips = labels["event_label"].dropna().unique(), labels["filename"].nunique()

    def data(classes, clips):
        return {"classes": list(classes), "splits": {"validation": {"expected": clips}}}

    assert presets.is_desed(data(classes, clips))
    assert not presets.is_desed(data(classes, 400)) and not presets.is_desed(
        data(classes[1:], clips)
    )
