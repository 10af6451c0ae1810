"""Data sets and runs that are as small as they can be."""

import math
from dataclasses import replace
from unittest import mock

import pandas as pd

from sed_nb.data.mixer import Mixer, write_soundscapes
from sed_nb.data.mixer.synthesis import synthetic_bank

SYNTHETIC = "train/synthetic20/soundscapes"
SPLITS = {  # the audio folder, the label file and the number of clips
    "strong": (SYNTHETIC, SYNTHETIC, 10),
    "weak": ("train/weak", "train/weak", 8),
    "unlabelled": ("train/unlabel_in_domain", "train/unlabel_in_domain", 6),
    "validation": ("validation", "validation/validation", 6),
}
TINY = {
    "guided": {"channels": "4,4,8", "teacher_channels": "4,4,4,4,4", "aux": "gap", "sedb": True},
    "mean_teacher": {"channels": "4,4,4,4,4,4,4", "augment": "atr,shift", "checkpoint": "best"},
    "best": {"channels": "4,4,8,32"},
}


def write_few_clips(folder):
    bank = synthetic_bank(0, 4)
    bank = replace(bank, foreground={name: bank.foreground[name] for name in ("Beep", "Chirp")})
    mixer = Mixer(bank, duration=2, events=(1, 2), distractors=(0, 0), gap=0.2)
    for seed, (split, (audio, name, count)) in enumerate(SPLITS.items()):
        place, stems = folder / "audio" / audio, split == "strong"
        labels = write_soundscapes(mixer, place, count, seed, stems, prefix=f"{split}_")
        tags = labels.tags.groupby("filename")["event_label"].agg(",".join)
        tables = {
            "weak": tags.reset_index(name="event_labels"),
            "unlabelled": pd.DataFrame({"filename": labels.filenames}),
        }
        (path := folder / f"metadata/{name}.tsv").parent.mkdir(parents=True, exist_ok=True)
        tables.get(split, labels.events).to_csv(path, sep="\t", index=False, float_format="%.3f")


def tiny(dataset, recipe="guided", **settings):
    """Settings for a run whose scores do not matter. Its decoder is not tuned."""
    common = {"dataset": dataset, "recipe": recipe, "batch": "2,2,2", "clip_seconds": 2, "steps": 3}
    return common | {"device": "cpu", "decoding": "paper"} | TINY[recipe] | settings


def evaluate_every(steps, monkeypatch):
    """Have runs evaluated and saved this often, so that a short one can be stopped halfway."""
    monkeypatch.setattr("sed_nb.training.loop.EVALUATION_STEPS", steps)


def evaluate_once():
    """Inside this block, runs draw no learning curve, which takes as long as their steps."""
    return mock.patch("sed_nb.training.loop.EVALUATION_STEPS", math.inf)


def weights(run):
    return (run.folder / "weights.safetensors").read_bytes()


def options(settings):
    """The settings as the command line takes them."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
