"""Training and detection on a GPU. They are skipped on a machine without one."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import sed_nb
from sed_nb.training.objective import Stage, Trainable
from sed_nb.training.replay import Replay
from sed_nb.training.train import train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


class Layers(nn.Sequential, Trainable):
    pass


def gradients(network, batch, stage):
    loss = network(batch[0]).square().mean() * (1 + stage.percent)
    loss.backward()
    return {"loss": loss.detach()}


class Waiting(nn.Module):
    def forward(self, x):
        return x / x.abs().max().item()


@pytest.mark.parametrize("last", [nn.Tanh(), Waiting()], ids=["recorded", "waits"])
def test_replayed_steps_equal_ordinary_ones(last):
    torch.manual_seed(0)
    ours = Layers(nn.Linear(8, 8), nn.BatchNorm1d(8), last).cuda()
    theirs = deepcopy(ours)
    replay = Replay(partial(gradients, ours), ours)
    optimiser = torch.optim.SGD([*ours.parameters(), *theirs.parameters()], 0.01)
    for step in range(35):
        batch, stage = (torch.randn(16, 8, device="cuda"), None), Stage(step, step / 1000, 1000)
        torch.testing.assert_close(replay(batch, stage), gradients(theirs, batch, stage))
        optimiser.step()
        optimiser.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert (replay.recording is None) == isinstance(last, Waiting)


def test_each_replay_draws_new_random_numbers():
    network = Layers(nn.Linear(8, 512), nn.Dropout()).cuda()
    replay = Replay(partial(gradients, network), network)
    batch, losses = [torch.ones(4, 8, device="cuda")], set()
    for step in range(20):
        losses.add(replay(batch, Stage(step, step / 1000, 1000))["loss"].item())
        network.zero_grad()
    assert len(losses) == 20


RECIPES = {
    "guided": {"aux": "gap", "sedb": True},
    "mean_teacher": {"recipe": "mean_teacher"},
    "best": {"recipe": "best", "members": 2},
    "best from tags": {"recipe": "best", "batch": "0,8,8"},
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_run_learns_on_the_gpu_and_detects_alike_on_the_cpu(name, demo, tmp_path, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda own: replays.append(replay(own)))
    run = sed_nb.train(**RECIPES[name], dataset=demo, steps=300, run_dir=tmp_path / "run")
    assert run.settings["device"] == "cuda" and len(replays) == 298
    assert run.metrics["tagging_f1"] > 0.4
    files = {path.name: path for path in sorted(demo.rglob("*.wav"))[:8]}
    gpu, cpu = (sed_nb.load(run.folder, on).predict_files(files) for on in ("cuda", "cpu"))
    assert np.abs(gpu.frame_scores - cpu.frame_scores).mean() < 0.005


def test_an_interrupted_run_resumes_on_the_gpu(demo, tmp_path):
    def fail(history):
        if len(history) == 2:
            raise MemoryError

    settings = {"recipe": "best", "dataset": demo, "steps": 150, "run_dir": tmp_path / "run"}
    with pytest.raises(MemoryError):
        train(settings, fail)
    seen = []
    run = train(settings, lambda history: seen.append(len(history)))
    assert seen == [2, 3] and run.history["loss/frames"].is_monotonic_decreasing
