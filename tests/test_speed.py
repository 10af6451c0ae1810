"""The fast path gives what plain float32 PyTorch gives. Nothing here is timed."""

import os
import subprocess
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from benchmark.plain import plain
from helpers import BARE
from torch.nn import functional as F

from sed_nb.decoding import tuning
from sed_nb.decoding.decoder import Decoder
from sed_nb.decoding.rules import odd_windows
from sed_nb.models.devices import mixed_precision
from sed_nb.models.encoders import EncoderSpec
from sed_nb.models.networks import FramePoolingSpec, MultiBranchSpec

CPU, SHARES = torch.device("cpu"), (1.0, 0.5, 0.2)
PAPER_SIZE = {
    "student": MultiBranchSpec(EncoderSpec("ps", 64, (160,) * 3), SHARES, "gap"),
    "teacher": MultiBranchSpec(EncoderSpec("pt", 64, (16, 32, 64, 128, 256)), SHARES),
    "crnn": FramePoolingSpec(EncoderSpec("crnn", 128, (16, 32, 64, *(128,) * 4)), 3),
    "pyramid": FramePoolingSpec(EncoderSpec("pyramid", 64, (48, 96, 192, 256)), 3, "linear"),
}
# The teacher takes maxima over 20 values, and rounding changes which wins. With means there, it is 0.99.
LEAST_COSINE = dict.fromkeys(PAPER_SIZE, 0.99) | {"teacher": 0.9}


def scores_and_gradient(network, features, tags):
    output = network(features, torch.ones(features.shape[:2], dtype=bool))
    losses = [F.binary_cross_entropy_with_logits(own, tags) for own in output.clip_logits.values()]
    gradients = torch.autograd.grad(sum(losses), list(network.parameters()))
    scores = output.frame_scores.flatten(), output.clip_logits["main"].sigmoid().flatten()
    return torch.cat(scores), torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize("name", PAPER_SIZE)
@pytest.mark.parametrize("fast", [False, True], ids=["float32", "mixed"])
def test_scores_and_gradients_agree_with_plain_float32(name, fast):
    torch.manual_seed(0)
    ours = PAPER_SIZE[name].build()
    theirs = deepcopy(ours) if name == "pyramid" else plain(ours)
    bands = PAPER_SIZE[name].encoder.bands
    features, tags = (
        torch.randn(6, 200, bands) + torch.randn(6, 1, bands),
        torch.eye(3).repeat(2, 1),
    )

    expected_scores, expected = scores_and_gradient(theirs, features, tags)
    with mixed_precision(CPU) if fast else torch.autocast("cpu", enabled=False):
        scores, gradient = scores_and_gradient(ours, features, tags)
    assert (scores - expected_scores).abs().max() < (0.02 if fast else 1e-4)
    assert F.cosine_similarity(gradient, expected, 0) > (LEAST_COSINE[name] if fast else 0.9999)
    assert gradient.norm() / expected.norm() == pytest.approx(1, abs=0.05 if fast else 1e-3)


@pytest.mark.parametrize("passes", [1, 2])
def test_tuning_scores_each_setting_as_the_decoder_does(tiny_run, passes):
    split, gates = tiny_run.split(), [0.0, 0.35, 1.0]
    scored, count = (split.labels, split.predictions), len(tiny_run.classes)
    windows = odd_windows(tuning.WINDOWS, split.predictions.grid)
    surface = tuning.f1_surface(*scored, Decoder(*[(0.5,) * count] * 3, passes), gates)
    assert surface.any()
    for gate, window, threshold in np.ndindex(surface.shape[:3]):
        setting = tuning.THRESHOLDS[threshold], windows[window], gates[gate]
        decoder = Decoder(*((value,) * count for value in setting), passes)
        expected = tuning.decoded_counts(*scored, decoder).f1
        assert np.array_equal(surface[gate, window, threshold], expected)


BARE_MACHINE = """
import sys, torch, sed_nb
torch.cpu._is_avx512_bf16_supported = lambda: False
seen = set()
torch.nn.modules.module.register_module_forward_hook(
    lambda layer, _, output: seen.add(output.dtype) if isinstance(layer, torch.nn.Conv2d) else None
)
for recipe, augment in [("guided", "shift"), ("mean_teacher", "aps"), ("best", "warp")]:
    sed_nb.train(recipe=recipe, augment=augment, dataset=sys.argv[1], steps=2, batch="1,1,0",
                 clip_seconds=2, decoding="paper")
assert seen == {torch.float32}, seen
"""


def test_it_trains_without_bfloat16_or_a_compiler(few, python, tmp_path):
    command, bare = [python, "-c", BARE_MACHINE, few], os.environ | BARE
    result = subprocess.run(command, cwd=tmp_path, env=bare, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def benchmark(python, script, arguments):
    command = [python, Path(__file__).parent / script, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def test_the_benchmark_runs(python):
    table = benchmark(python, "benchmark", "clips liu f1 slider evaluate --scale 0.01 --turns 1")
    assert table.count("×") == 3 and "slider" in table and "`sed-nb evaluate`" in table


def test_a_job_is_timed_through_each_interface(python):
    assert benchmark(python, "benchmark/jobs.py", "--scale 0.03 --until check").count(" GiB") == 3
