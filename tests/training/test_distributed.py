"""One run in two CPU processes, started by torchrun and talking over the loopback interface."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import ranks

import sed_nb

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


def torchrun(python, *words, cwd):
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [python, "-m", "torch.distributed.run", "--nproc-per-node=2", *local, *words]
    env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "SED_NB_CACHE": str(cwd / "cache")}
    return subprocess.run(
        command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=600
    )


@pytest.fixture(scope="module")
def two(few, python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    result = torchrun(python, ranks.__file__, few, folder, cwd=folder)
    assert result.returncode == 0, result.stderr[-5000:]
    seen = [torch.load(folder / f"rank{rank}.pt") for rank in range(2)]
    return SimpleNamespace(folder=folder, data=few, seen=seen, said=result.stderr)


@pytest.mark.parametrize("recipe", ranks.RECIPES)
def test_gradients_and_batch_norm_are_those_of_one_process(two, recipe, tmp_path):
    gradients, statistics = ranks.first_gradients(two.data, recipe, tmp_path / "alone")
    for own in two.seen:
        torch.testing.assert_close(own[recipe], (gradients, statistics), rtol=1e-3, atol=1e-5)
    assert sum(gradient.abs().max() > 1e-3 for gradient in gradients) > 5


def test_one_process_caches_saves_and_speaks(two):
    leader, other = two.seen
    assert leader["cached"] == len(list(two.folder.glob("cache/sed_nb/features/*"))) > 0
    assert leader["saved"] > 0 == other["saved"] == other["cached"]
    assert two.said.count("Resuming from step 3.") == 1 and "Warning:" not in two.said


def test_an_interrupt_of_one_stops_both_and_they_resume_exactly(two):
    assert [own["stopped at"] for own in two.seen] == [3, 3]
    resumed, undisturbed = (
        (two.folder / name / "weights.safetensors").read_bytes()
        for name in ("resumed", "undisturbed")
    )
    assert resumed == undisturbed


def test_a_time_budget_ends_both_at_the_same_step(two):
    steps = sed_nb.open_run(two.folder / "timed").metrics["train_steps"]
    assert [own["timed steps"] for own in two.seen] == [steps, steps]


def test_both_hear_of_a_divergence_and_of_a_taken_folder(two):
    for own in two.seen:
        assert "stopped being finite" in own["diverged"] and "seed is 0" in own["taken"]


def test_the_command_names_a_mistake_once(python, tmp_path):
    command = Path(sysconfig.get_path("scripts"), "sed-nb")
    result = torchrun(
        python, "--no-python", python, command, "train", "--aux", "gapp", cwd=tmp_path
    )
    assert result.returncode != 0 and result.stderr.count("Did you mean 'gap'") == 1
