"""A user's own recipe and parts: in this process, in workers, on Slurm and from the command line."""

import json
import os
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import NOTEBOOKS
from helpers.runs import options, tiny, weights
from torch.nn import functional as F

import sed_nb
from sed_nb.cli.main import main
from sed_nb.core.plugins import load_plugin
from sed_nb.core.registry import REGISTRIES
from sed_nb.core.user_error import UserError
from sed_nb.models.networks import FramePoolingSpec
from sed_nb.recipes.mean_teacher import MeanTeacherRecipe
from sed_nb.training.objective import Objective
from sed_nb.training.recipe import Recipe
from sed_nb.training.sweep import launch
from sed_nb.training.train import train

EXAMPLE = NOTEBOOKS / "own_method.ipynb"
SMALL = {"steps": 2, "batch": "1,1,1", "clip_seconds": 2, "channels": "4,4", "decoding": "paper"}
EVERY_KIND = """
from dataclasses import dataclass

import sed_nb
from my_helpers import halved
from sed_nb.data.augment import AUGMENTATIONS, Transform, Variant
from sed_nb.data.features import FRONT_ENDS, FrontEnd
from sed_nb.data.augment.batch import PERTURBATIONS
from sed_nb.data.shifts import STEP_AUGMENTATIONS
from sed_nb.models.encoders import CRNN, ENCODERS
from sed_nb.models.pooling import POOLINGS, Pooling


@dataclass(frozen=True)
class Quieter(Transform):
    def audio(self, waveform, sample_rate):
        return halved(waveform)


@POOLINGS.register("odds")
class Odds(Pooling):
    def log_weights(self, logits, embeddings):
        return logits


AUGMENTATIONS["quieter"] = (Variant("quieter", Quieter),)
STEP_AUGMENTATIONS["lift"] = lambda example, rng: (example[0] + 1, example[1])
PERTURBATIONS["dim"] = lambda batch, hop: batch._replace(features=batch.features - 2)
FRONT_ENDS["coarse"] = FrontEnd(8000, 512, 512, 256, 32)
ENCODERS["mine"] = lambda spec: CRNN(spec)


@sed_nb.RECIPES.register("Everything")
class Everything(sed_nb.RECIPES["mean_teacher"]):
    span: tuple[float, float] = (0, 1)
    title: str = ""
    defaults = {"pooling": "odds", "encoder": "mine", "front_end": "coarse"}
    defaults |= {"augment": ["quieter", "lift", "dim"]}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A folder of its own, and registries that forget what the test registers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = {home: dict(registry) for home, registry in REGISTRIES.items()}
    yield
    for home, parts in before.items():
        REGISTRIES[home].clear()
        REGISTRIES[home].update(parts)


def test_the_example_is_the_baseline_at_gamma_0_and_is_never_mistaken_for_it(few):
    common = SMALL | {"dataset": few}
    baseline = train(common | {"recipe": "mean_teacher"})
    for gamma in (0, 2):
        words = options(common | {"recipe": "focal", "gamma": gamma, "run_dir": gamma})
        assert main(["train", "--plugin", str(EXAMPLE), *words]) == 0
    flat, focal = sed_nb.open_run("0"), sed_nb.open_run("2")
    assert weights(flat) == weights(baseline) != weights(focal)
    assert (flat.settings["recipe"], flat.settings["gamma"]) == ("focal", 0)
    assert list(flat.settings["code"]) == ["recipe=focal"] and "code" not in baseline.settings
    with pytest.raises(UserError, match="would ignore gamma, which belongs to recipe=focal"):
        train(common | {"gamma": 1})

    del sed_nb.RECIPES["focal"]
    assert sed_nb.load(focal.folder).classes == focal.classes
    with pytest.raises(UserError, match=r"RECIPES.register\('focal'\).*--plugin"):
        train(common | {"recipe": "focal"})


def test_a_run_of_edited_code_or_a_redefined_name_is_another_run(few):
    def define(name, factor):
        @sed_nb.RECIPES.register(name)
        class Scaled(MeanTeacherRecipe):
            def fit(self, plan):
                return self.suggest(dropout=0.15 * factor / factor)

    settings = SMALL | {"dataset": few, "recipe": "mean_teacher", "run_dir": "baseline"}
    train(settings)
    define("mean_teacher", 1)
    with pytest.raises(UserError, match="replaced is None"):
        train(settings)

    define("scaled", 1)
    first = train(settings := settings | {"recipe": "scaled", "run_dir": "scaled"})
    define("scaled", 1)
    assert train(settings) == first
    define("scaled", 2)
    with pytest.raises(UserError, match="other code for recipe=scaled"):
        train(settings)


def test_a_recipe_from_nothing_needs_only_an_objective(few):
    class Tagging(Objective):
        def __init__(self, spec):
            super().__init__()
            self.spec, self.model = spec, spec.build()

        network = property(lambda self: self.model)

        def forward(self, batch, stage):
            logits = self.model(*self.perturb(batch).inputs()).clip_logits["main"]
            return {"tags": F.binary_cross_entropy_with_logits(logits, batch.tags)}

    @sed_nb.RECIPES.register("tagging")
    class TaggingRecipe(Recipe):
        def fit(self, plan):
            return self.suggest(batch=(0, len(plan.parts.classes), 0))

        def objective(self, plan):
            return Tagging(FramePoolingSpec(plan.encoder, len(plan.parts.classes)))

    run = sed_nb.train(recipe="tagging", dataset=few, steps=2, clip_seconds=2)
    assert run.settings["batch"] == [0, 2, 0] and run.history["loss/tags"].item() > 0


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Stand-ins for Slurm's commands, which run one job on this machine."""
    scripts = {
        "sbatch": "export SLURM_JOB_ID=7 SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_NODEID=0 SLURM_LOCALID=0\n"
        'touch queued; (bash "$1"; rm queued) >job.log 2>&1 & echo Submitted batch job 7',
        "srun": 'while [ "${1#-}" != "$1" ]; do [ "$1" = --unbuffered ] || shift; shift; done; "$@"',
        "squeue": "[ ! -e queued ] || echo 7",
    }
    (folder := tmp_path / "bin").mkdir()
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(launch, "POLL_SECONDS", 0.2)


def test_every_kind_of_part_reaches_a_job_on_slurm(few, cluster, forking):
    Path("mine").mkdir()
    Path("mine/my_helpers.py").write_text("def halved(x):\n    return x / 2\n")
    Path("mine/parts.py").write_text(EVERY_KIND)
    load_plugin("mine/parts.py")
    settings = SMALL | {"dataset": few, "recipe": "everything", "device": "cpu"}
    settings |= {"span": "2,3", "title": "Case Kept"}
    result = sed_nb.sweep(seeds=1, slurm=True, **settings)
    assert not result.failures, (result.folder / "logs/run_0.log").read_text()

    there, here = sed_nb.open_run(result.folder / "run_0"), train(settings)
    assert there.settings == here.settings and len(here.settings["code"]) == 7
    assert (here.settings["span"], here.settings["title"]) == ([2, 3], "Case Kept")
    states = (run.detector.network.state_dict() for run in (there, here))
    torch.testing.assert_close(*states, atol=0.02, rtol=0)  # the job has its own thread count


def test_the_example_notebook_sweeps_with_workers_and_the_command_line_continues_it(
    few, forking, capsys
):
    given = {"dataset": few, "steps": 2, "seeds": 1, "workers": 2}
    words = [str(word) for pair in given.items() for word in ("-p", *pair)]
    command = [sys.executable, "-m", "papermill", EXAMPLE, "out.ipynb", *words]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    [config] = Path("runs").glob("*/recipe-focal_0/config.json")
    assert json.loads(config.read_text())["gamma"] == 2

    words = ["sweep", "--vary", "recipe", "mean_teacher", "focal", *options(given)]
    assert main([*words, "--plugin", str(EXAMPLE)]) == 0
    assert "0 of 2 runs to do" in capsys.readouterr().err


@pytest.mark.parametrize("begun_with_bfloat16", [True, False])
def test_a_run_resumes_on_another_kind_of_cpu(few, monkeypatch, begun_with_bfloat16):
    def cpu(bfloat16):
        dtype = torch.bfloat16 if bfloat16 else torch.float32
        monkeypatch.setattr("sed_nb.training.plan.fast_dtype", lambda device: dtype)

    def interrupt(self, stage, step=sed_nb.training.loop.Loop.step):
        step(self, stage)
        signal.raise_signal(signal.SIGINT)

    settings = tiny(few, "best", channels="auto", steps="auto", minutes=0.02, batch="1,1,0")
    cpu(begun_with_bfloat16)
    with monkeypatch.context() as patch:
        patch.setattr(sed_nb.training.loop.Loop, "step", interrupt)
        clock = SimpleNamespace(monotonic=count(0, 0.001).__next__)  # no step uses up the budget
        patch.setattr(sed_nb.training.loop, "time", clock)
        begun = train(settings | {"run_dir": "runs/run_0"})
    assert begun.settings["channels"][0] == (24 if begun_with_bfloat16 else 16)

    cpu(not begun_with_bfloat16)
    assert sed_nb.sweep(seeds=1, sweep_dir="runs", estimate=True, **settings).frame["to_run"].item()
    resumed = train(settings)
    assert resumed.folder == begun.folder and not resumed.metrics["interrupted"]
    assert resumed.settings == begun.settings
    assert train(settings | {"run_dir": begun.folder}) == resumed
