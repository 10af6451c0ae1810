"""Our own recipe, and its parts in the other recipes."""

import json
import signal

import numpy as np
import pytest
import soundfile as sf
import torch
from helpers.runs import evaluate_every

import sed_nb
from sed_nb.core.user_error import UserError
from sed_nb.data.augment.batch import PERTURBATIONS, Perturb
from sed_nb.data.batches.tensors import Batch
from sed_nb.data.features import FRONT_ENDS, ClipFormat
from sed_nb.training.config import parse_settings
from sed_nb.training.plan import make_plans
from sed_nb.training.train import train as train_with

SMALLEST = {"steps": 1, "channels": "4,4,8,8"}
PARTS = {"augment": ",".join(PERTURBATIONS), "optimiser": "muon", "decoding": "nudged"}


@pytest.fixture
def train(few, tmp_path):
    common = {"dataset": few, "steps": 4, "batch": "2,2,2", "clip_seconds": 2, "recipe": "best"}
    common["run_dir"] = tmp_path / "run"
    return lambda on_history=None, **settings: train_with(common | settings, on_history)


@pytest.mark.parametrize(
    "settings",
    [
        {"size": "paper", "batch": "1,1,1"},
        {"batch": "2,0,0"},
        {"members": 2, "pooling": "power_per_class"},
        {"batch": "0,2,0"},
        {"batch": "0,2,2", "pooling": "power"},
        {"encoder": "crnn", "front_end": "liu"},
        {"recipe": "mean_teacher", "encoder": "pyramid", **PARTS},
        {"recipe": "guided", "encoder": "pyramid"},
        {"recipe": "guided", "aux": "gap", "sedb": True, **PARTS},
    ],
    ids=str,
)
def test_the_parts_combine(train, settings):
    run = train(**{"steps": 2} | settings)
    assert (run.history.filter(like="loss/") > 0).all(axis=None)
    split = run.split()
    again = sed_nb.load(run.folder).predict_files(split.paths)
    assert np.array_equal(again.frame_scores, split.predictions.frame_scores)


def test_a_recorders_gain_does_not_matter(train, few):
    detector = train(steps=30, channels="8,16,16,32").detector
    waveform, rate = sf.read(min(few.glob("audio/validation/*.wav")), frames=32000)
    loud, quiet = (detector.predict(gain * waveform, rate).frame_scores for gain in (1, 0.1))
    other = detector.predict(waveform[::-1].copy(), rate).frame_scores
    assert np.abs(loud - quiet).mean() < 0.1 * np.abs(loud - other).mean()


def test_members_differ_and_a_run_stopped_between_them_resumes_exactly(
    train, tmp_path, monkeypatch
):
    def stop(history):
        signal.raise_signal(signal.SIGINT)

    evaluate_every(5, monkeypatch)
    settings = {"members": 3, "steps": 12, "channels": "4,4,8,8", "decoding": "paper"}
    assert train(stop, **settings).detector.network.seated == 1  # at step 5, in the second
    resumed = train(**settings).detector.network
    whole = train(**settings, run_dir=tmp_path / "whole").detector.network
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    weights = torch.stack([member.encoder.from_stem.weight.flatten() for member in whole.members])
    assert whole.seated == 3 and (weights.corrcoef() - torch.eye(3)).abs().max() < 0.6


def test_without_warp_it_hears_the_pitch_as_it_is(train):
    assert train(augment="mix", **SMALLEST).detector.spec.shifts == (0,)


def test_it_refuses_the_other_recipes_settings(train):
    with pytest.raises(UserError, match="would ignore consistency"):
        train(consistency=1)


@pytest.mark.parametrize("front_end", ["mel_20ms", "mel_40ms", "liu"])
@pytest.mark.parametrize("seed", range(3))
def test_labels_follow_their_sounds_through_every_perturbation(front_end, seed):
    """Clips of many lengths, each with a burst of noise 60 dB over its background. One is silent."""
    rng, form = np.random.default_rng(seed), ClipFormat(FRONT_ENDS[front_end], 4, time_pool=2)
    lengths = rng.integers(form.frames // 2, form.frames + 1, 12)
    features, targets = [], torch.zeros(12, form.frames, 1)
    for clip, length in enumerate(lengths):
        start = rng.integers(length - 12)
        targets[clip, start : start + 12] = float(clip > 0)
        level = (1e-3 + targets[clip, :length, 0]).repeat_interleave(form.grid.hop_samples)
        noise = torch.tensor(rng.normal(size=len(level)), dtype=torch.float32)
        features.append(form.features(level * noise * (clip > 0)))
    batch = Batch(torch.stack(features), form.mask(torch.tensor(lengths)), targets.amax(1), targets)
    before = batch.features.clone()

    torch.manual_seed(seed)
    changed = Perturb(list(PERTURBATIONS), form.front_end.grid().hop)(batch)
    assert changed.features.isfinite().all() and batch.features.equal(before)
    levels = changed.features.mean(2).unflatten(1, (-1, 2)).amax(2)
    real, labelled = changed.mask[:, ::2], changed.targets[..., 0] > 0
    assert not (labelled & ~real).any()
    for own, inside, heard in zip(levels[1:], labelled[1:], real[1:], strict=True):
        assert own[inside].quantile(0.15) > own[heard & ~inside].quantile(0.3) + 20


@pytest.mark.parametrize(
    ("bfloat16", "settings", "channels"),
    [
        (False, {"minutes": 10}, (16, 32, 64, 128)),
        (True, {"minutes": 10}, (24, 48, 96, 192)),
        (False, {"steps": 10}, (24, 48, 96, 192)),
        (False, {"minutes": 10, "channels": "24,48,96,192"}, (24, 48, 96, 192)),
        (False, {"minutes": 10, "size": "paper"}, (48, 96, 192, 256)),
    ],
    ids=str,
)
def test_only_a_slow_cpu_against_the_clock_gets_a_narrow_network(
    few, monkeypatch, bfloat16, settings, channels
):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bfloat16)
    config = parse_settings({"recipe": "best", "dataset": few, "device": "cpu"} | settings)
    assert make_plans(config)[0].settings.channels == channels


def test_a_run_gates_events_unless_its_decoder_file_is_silent(train):
    run = train(**SMALLEST)
    assert sed_nb.load(run.folder).decoder.gated == "events"
    content = json.loads((path := run.folder / "decoder.json").read_text())
    del content["gated"]
    path.write_text(json.dumps(content))
    assert sed_nb.load(run.folder).decoder.clip_gates == run.decoder.gates
    path.write_text(json.dumps(content | {"gated": "frames"}))
    with pytest.raises(UserError, match="decoder.json.*clips.*events"):
        sed_nb.load(run.folder)


def test_fine_frames_have_interpolated_edges_unless_the_decoder_file_is_silent(train):
    run = train(**SMALLEST, resolution=0.01)
    assert sed_nb.load(run.folder).decoder.edges == "interpolated"
    content = json.loads((path := run.folder / "decoder.json").read_text())
    del content["edges"]
    path.write_text(json.dumps(content))
    assert sed_nb.load(run.folder).decoder.edges == "frames"
