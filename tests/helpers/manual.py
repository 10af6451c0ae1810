"""A scratch project that holds the files which the manual's examples name."""

import os
import re
import shutil
from pathlib import Path

import pandas as pd
import soundfile
from markdown_it import MarkdownIt

import sed_nb
from helpers import NOTEBOOKS, ROOT
from helpers.runs import SYNTHETIC
from sed_nb.data.demo import ensure_demo
from sed_nb.data.mixer import Mixer, SoundBank, write_soundscapes


def blocks(page):
    """The language and the text of each fenced block of a page."""
    tokens = MarkdownIt().parse((ROOT / page).read_text("utf-8"))
    return [
        (token.info, token.content) for token in tokens if token.type in ("fence", "code_block")
    ]


def _put(source, *targets):
    for target in targets:
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
        (shutil.copytree if os.path.isdir(source) else shutil.copy)(source, target)


def _write_own_data():
    audio, metadata = "data/demo/audio", "data/demo/metadata"
    for split, folder, table in [
        (SYNTHETIC, "recordings", "labels.csv"),
        ("train/weak", "tagged", "tags.csv"),
    ]:
        _put(f"{audio}/{split}", folder)
        pd.read_csv(f"{metadata}/{split}.tsv", sep="\t").to_csv(table, index=False)
    _put(f"{audio}/validation", "june", "archive")
    pd.read_csv(f"{metadata}/validation/validation.tsv", sep="\t").to_csv("june.csv", index=False)

    sound = f"{audio}/validation/validation_00000.wav"
    _put(sound, "new_recordings/a.wav", "bank/foreground/Dog/a.wav", "bank/background/a.wav")
    os.mkdir("more")
    for name in ["yard.flac", "yard.mp3", "more/one.mp3", "recordings/yard.flac"]:
        soundfile.write(name, *soundfile.read(sound))

    [calls] = [text for language, text in blocks("docs/labels.md") if language == "text"]
    with open("calls.csv", "w") as file:
        file.write(calls)
    truth = pd.read_csv("labels.csv")
    others = pd.DataFrame({"filename": ["yard.flac", "one.mp3"]})
    pd.concat([truth, others]).to_csv("truth.tsv", sep="\t", index=False)


def write_project():
    """Fill the working folder: a checkout's own files, a user's data, and finished runs."""
    for name in ["data_manifest.csv", "pyproject.toml", "settings.ini"]:
        _put(ROOT / name, name)
    for notebook in NOTEBOOKS.glob("*.ipynb"):
        _put(notebook, f"nbs/{notebook.name}")
    ensure_demo(Path("data/demo"), scale=0.001)
    _write_own_data()
    here = Path.cwd()
    write_soundscapes(
        Mixer(SoundBank.read(here / "bank")), here / "other/soundscapes", 2, stems=True
    )
    _put(sed_nb.train(run_dir="runs/my-run").folder, "runs/a", "runs/b", "runs/c")


def write_desed():
    """The demo set, in the places that a download of DESED fills."""
    for ours, theirs, table in [
        (SYNTHETIC, "train/synthetic21_train/soundscapes", None),
        (SYNTHETIC, "train/strong_label_real", "train/audioset_strong"),
        ("train/weak", "train/weak", None),
        ("train/unlabel_in_domain", "train/unlabel_in_domain", None),
        ("validation", "validation/validation", None),
    ]:
        _put(f"data/demo/audio/{ours}", f"data/desed/audio/{theirs}")
        labels = re.sub("^validation$", "validation/validation", ours)
        _put(f"data/demo/metadata/{labels}.tsv", f"data/desed/metadata/{table or theirs}.tsv")
    return True
