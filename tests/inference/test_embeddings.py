"""Pretrained embeddings. AST is tested on small random configurations alone."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import soundfile as sf
import torch
import transformers as tf
from helpers.encoders import save_ast, save_whisper
from safetensors.torch import load_file, save_file

import sed_nb
from sed_nb.cli.main import main
from sed_nb.core.user_error import UserError
from sed_nb.data.audio import stream_audio
from sed_nb.data.audio.probe import Recording, probe
from sed_nb.data.augment.batch import mix, warp
from sed_nb.data.batches.clips import Clip
from sed_nb.data.batches.sampler import Batches
from sed_nb.data.batches.tensors import Batch
from sed_nb.data.features import FRONT_ENDS, ClipFormat
from sed_nb.data.features.cache import FeatureCache
from sed_nb.data.features.embeddings import Embedder, regrid
from sed_nb.data.shifts import STEP_AUGMENTATIONS, Shift
from sed_nb.inference import pretrained
from sed_nb.inference.pretrained import load_pretrained
from sed_nb.inference.separator import Separator
from sed_nb.inference.store import save_separator
from sed_nb.inference.windows import cut_windows
from sed_nb.models.masking import MaskingNetwork, SeparatorSpec
from sed_nb.training.config import parse_settings
from sed_nb.training.plan import make_objective, make_plans
from sed_nb.training.sweep.cost import estimate
from sed_nb.training.train import train
from sed_nb.viz.audio_view import review_audio

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")  # as AST was trained

CPU = torch.device("cpu")
NOISE = np.random.default_rng(0).normal(0, 0.05, 480_000).astype(np.float32)
RECIPES = {
    "guided": {"channels": "4,4,8", "teacher_channels": "4,4,4,4,4"},
    "mean_teacher": {"channels": "4,4,4,4"},
    "best": {"channels": "4,4,4,8"},
}


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return save_whisper(tmp_path_factory.mktemp("encoders") / "Whisper")


@pytest.fixture(scope="module")
def ast(tmp_path_factory):
    return save_ast(tmp_path_factory.mktemp("encoders") / "AST")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tiny(dataset, recipe="best", **settings):
    common = {"dataset": dataset, "recipe": recipe, "batch": "2,2,2", "steps": 4, "device": "cpu"}
    return common | {"clip_seconds": 2, "decoding": "paper"} | RECIPES[recipe] | settings


@pytest.fixture(scope="module")
def run(few, whisper, tmp_path_factory):
    return train(tiny(few, embeddings=whisper, run_dir=tmp_path_factory.mktemp("runs") / "joined"))


def likeness(ours, theirs):
    return torch.cosine_similarity(ours.float(), theirs, dim=-1).min()


def test_whisper_is_transformers_own_on_30_seconds(whisper):
    inputs = tf.WhisperFeatureExtractor()(NOISE, sampling_rate=16000, return_tensors="pt")
    model = tf.WhisperModel.from_pretrained(whisper).encoder
    states = model(inputs.input_features, output_hidden_states=True).hidden_states
    theirs = torch.layer_norm(torch.cat(states[1:3]), [16]).mean(0)
    assert likeness(load_pretrained(str(whisper), CPU).frames(NOISE), theirs) > 0.999


def test_ast_is_the_mean_of_transformers_patches_at_each_time(ast):
    extractor = tf.ASTFeatureExtractor.from_pretrained(ast)
    inputs = extractor(NOISE[:160_000], sampling_rate=16000, return_tensors="pt")
    tokens = tf.ASTModel.from_pretrained(ast)(**inputs).last_hidden_state[0]
    theirs = (tokens[2:103] + tokens[103:204] + tokens[204:]) / 3
    assert likeness(load_pretrained(str(ast), CPU).frames(NOISE[:160_000]), theirs) > 0.999


def centre_of_click(encoder, clip, seconds):
    """When the embeddings change, if a click is added to a hum that sets the clip's level."""
    rate = clip.front_end.sample_rate
    time = np.arange(clip.samples) / rate
    hum = np.random.default_rng(0).normal(0, 0.003, len(time)) + 0.3 * np.sin(600 * time)
    click = np.random.default_rng(1).normal(0, 0.1, len(time)) * (abs(time - seconds) < 0.01)
    plain, marked = (encoder(np.float32(audio), clip).float() for audio in (hum, hum + click))
    change = (marked - plain).norm(dim=1)
    change = (change - change.max() / 4).relu()
    return float(change @ (torch.arange(len(change)) + 0.5) / change.sum()) / len(change) * time[-1]


@pytest.mark.parametrize(
    ("name", "front_end", "seconds"),
    [("ast", "liu", 3), ("ast", "huang", 10), ("ast", "mel_20ms", 25), ("whisper", "huang", 10)]
    + [("whisper", "mel_40ms", 31)],
)
def test_a_click_is_embedded_at_its_time(request, name, front_end, seconds):
    encoder = load_pretrained(str(request.getfixturevalue(name)), CPU)
    clip, times = ClipFormat(FRONT_ENDS[front_end], seconds), np.linspace(0.3, seconds - 0.3, 4)
    errors = [centre_of_click(encoder, clip, time) - time for time in times]
    assert np.abs(errors).max() < 0.1 and abs(np.mean(errors)) < 0.05


def test_the_real_whisper_tiny(tmp_path):
    try:
        encoder = load_pretrained("openai/whisper-tiny", CPU)
    except UserError as error:
        if "cannot be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    assert encoder.width == 384 and len(encoder.origin.revision) == 40
    assert abs(centre_of_click(encoder, ClipFormat(FRONT_ENDS["mel_20ms"], 4), 2.5) - 2.5) < 0.1
    assert pretrained.reload_pretrained(encoder.origin, tmp_path / "absent", CPU) is encoder


class Loudness(Embedder):
    digest, width, longest, hop, first, calls = "loudness", 1, 10**6, 160, 80, 0

    def frames(self, waveform):
        self.calls += 1
        return (torch.tensor(waveform).unfold(0, 160, 160).std(1, keepdim=True) > 0.02).float()


def test_embeddings_stay_on_the_labels_and_are_computed_once(tmp_path, monkeypatch):
    monkeypatch.setitem(STEP_AUGMENTATIONS, "shift_uniform", Shift(uniform=True, share=1))
    path, time = tmp_path / "tone.wav", np.arange(48000) / 16000
    sf.write(path, 0.5 * np.sin(6000 * time) * (abs(time - 1.5) < 0.5), 16000)
    clip = Clip(Recording(path.name, path, 3, probe(path).digest), 0, 3, (0,), ((0, 1, 2),))

    def batches(embedder, front_end="mel_20ms"):
        cache = FeatureCache(ClipFormat(FRONT_ENDS[front_end], 4, 2), 0, embedder=embedder)
        return Batches({"strong": [clip]}, {"strong": 32}, 1, cache, CPU, ["ats", "shift_uniform"])

    batch, plain = batches(embedder := Loudness())[0], batches(None)[0]
    assert all(map(torch.equal, batch[:4], plain[:4], strict=True)) and plain.embeddings is None
    torch.manual_seed(0)
    for changed in (batch, warp(batch._replace(features=batch.features.float()))):
        error = (changed.embeddings - regrid(changed.targets, 25)).abs().sum((1, 2))
        assert error.mean() < 0.8 and error.max() < 1.5  # rows, of the tone's six
        assert len(set(changed.targets.argmax(1).flatten().tolist())) > 8
    calls = embedder.calls
    assert batches(embedder)[0].embeddings.equal(batch.embeddings) and embedder.calls == calls
    batches(embedder, "mel_40ms")
    assert embedder.calls == calls
    embedder.digest = "other weights"
    batches(embedder)
    assert embedder.calls == 2 * calls


def test_a_mixture_has_the_embeddings_of_whichever_clip_is_heard():
    own = torch.eye(16)  # clip n is loud in row n alone, and its embeddings say n throughout
    features = (60 * own - 60).repeat_interleave(8, 1)[..., None].expand(-1, -1, 64)
    batch = Batch(features, torch.ones(16, 128, dtype=bool), own, own[:, :, None] * own)
    torch.manual_seed(0)
    mixed = mix(batch._replace(embeddings=own[:, None].expand(-1, 16, -1)))
    assert (mixed.tags.sum(1) == 2).sum() > 4 and mixed.embeddings[mixed.targets > 0].min() > 0.99
    assert (mixed.embeddings.amax(1) > 1e-4).equal(mixed.tags > 0)


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_starts_as_without_them_and_then_learns_from_them(few, ast, recipe):
    settings = tiny(few, recipe, embeddings=ast)
    plans = [
        make_plans(parse_settings(settings | {"embeddings": name}))[0] for name in ("none", ast)
    ]
    plain, joined = (make_objective(plan).network.eval() for plan in plans)
    inputs, heard = (torch.randn(1, 80, 64), torch.ones(1, 80, dtype=bool)), torch.randn(1, 10, 16)
    assert plain(*inputs).frame_scores.equal(joined(*inputs, heard).frame_scores)
    assert estimate(plans[1], threads=1)[1] > 0

    network = train(settings).detector.network
    assert not network(*inputs, heard).frame_scores.equal(network(*inputs, -heard).frame_scores)


def test_metrics_are_what_detect_and_evaluate_give(run, few, capsys):
    assert (
        main(["detect", str(run.folder), str(few / "audio/validation"), "--output", "f.tsv"]) == 0
    )
    capsys.readouterr()
    assert main(["evaluate", str(run.folder / "validation/reference.tsv"), "f.tsv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out).items() <= run.metrics.items()
    saved = run.split().predictions
    again = run.detector.predict_files({n: few / "audio/validation" / n for n in saved.filenames})
    assert np.array_equal(again.frame_scores, saved.frame_scores)


def test_training_and_detection_hear_the_same(run, few):
    path, detector = next((few / "audio/validation").iterdir()), run.detector
    clip = Clip(Recording(path.name, path, probe(path).duration, probe(path).digest), 0, 2)
    [cached] = FeatureCache(detector.clip, 0, embedder=detector.embedder).embeddings([clip], CPU)
    [window] = cut_windows(stream_audio(path, 16000), detector.clip, detector.embedder)
    assert window.embeddings.equal(cached)
    assert review_audio(run, path).predictions.filenames == [path.name]


def test_it_fuses_with_a_separated_run_and_streams(run, few, ast, tmp_path):
    network = MaskingNetwork(SeparatorSpec(width=8, hidden=8, blocks=2, repeats=1, bands=12))
    save_separator(Separator(network, 2), tmp_path / "separator")
    separated = train(tiny(few, embeddings=ast, separator="separator", steps=None, minutes=0.01))
    fused = sed_nb.fuse([run, separated]).detector
    assert [type(member.embedder).__name__ for member in fused.members] == ["Whisper", "AST"]
    scores = fused.predict(NOISE[:96_000], 12000).frame_scores
    assert len(scores) == 7 and np.isfinite(scores).all()


def test_a_detector_takes_only_its_own_encoder(run, whisper, tmp_path):
    moved = shutil.copytree(run.folder, tmp_path / "moved")
    about = json.loads((moved / "detector.json").read_text())
    assert about["embeddings"]["name"] == str(whisper) == run.settings["embeddings"]
    about["embeddings"]["name"] = str(tmp_path / "gone")
    (moved / "detector.json").write_text(json.dumps(about))
    with pytest.raises(UserError, match="gone.*no such file.*moved.embeddings"):
        sed_nb.load(moved)
    save_whisper(moved / "embeddings", seed=1)
    with pytest.raises(UserError, match="other weights"):
        sed_nb.load(moved)
    tf.WhisperModel.from_pretrained(whisper).save_pretrained(moved / "embeddings")
    state = torch.get_rng_state()
    assert sed_nb.load(moved).embedder.digest == about["embeddings"]["digest"]
    assert torch.get_rng_state().equal(state)


def test_a_run_is_not_taken_for_one_with_another_encoder_or_none(few, tmp_path):
    settings = tiny(few, embeddings=save_whisper(tmp_path / "encoder"), run_dir="run", steps=1)
    first = train(settings)
    assert (
        train(settings | {"embeddings": save_whisper(tmp_path / "moved")}).metrics == first.metrics
    )
    save_whisper(tmp_path / "encoder", seed=1)
    for other in (settings, settings | {"embeddings": "none"}):
        with pytest.raises(UserError, match="Nothing was changed"):
            train(other)


def test_what_cannot_be_used_is_explained(whisper, tmp_path, monkeypatch):
    folder = shutil.copytree(whisper, tmp_path / "encoder")
    path, weights = folder / "model.safetensors", load_file(folder / "model.safetensors")
    save_file({name: w for name, w in weights.items() if "conv2" not in name}, path)
    with pytest.raises(UserError, match="model.safetensors.*does not fit"):
        load_pretrained("encoder", CPU)
    path.write_bytes(b"cut short")
    with pytest.raises(UserError, match="model.safetensors: cannot be used"):
        load_pretrained("encoder", CPU)
    path.unlink()
    torch.save(weights, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="model.safetensors: no such file"):
        load_pretrained("encoder", CPU)

    def refuse(*args, **options):
        raise OSError("404")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(UserError, match="some/Model.*cannot be fetched.*404"):
        load_pretrained("some/Model", CPU)
    monkeypatch.setattr(pretrained, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install 'sed_nb\[embeddings\]'"):
        load_pretrained(str(whisper), CPU)


def test_code_that_a_configuration_names_is_not_run(whisper, tmp_path):
    folder = shutil.copytree(whisper, tmp_path / "encoder")
    (folder / "own.py").write_text("raise SystemExit")
    config = json.loads((folder / "config.json").read_text())
    config |= {"auto_map": {"AutoModel": "own.Model"}, "_attn_implementation": "own"}
    (folder / "config.json").write_text(json.dumps(config))
    assert load_pretrained("encoder", CPU).digest == load_pretrained(str(whisper), CPU).digest


def test_a_plain_run_knows_nothing_of_them(few, python, tmp_path):
    code = f"""import sys, sed_nb
sed_nb.train(**{tiny(str(few), run_dir="plain", steps=1)!r}).detector
assert "transformers" not in sys.modules"""
    subprocess.run([python, "-c", code], check=True)
    for name in ("config", "data"):
        text = (tmp_path / f"plain/{name}.json").read_text()
        assert '"embeddings"' not in text and '"pretrained"' not in text
    assert sed_nb.load("plain").embedder is None
