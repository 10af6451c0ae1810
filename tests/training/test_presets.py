"""A small rehearsal: from fetching DESED to both papers' tables."""

import json
import shutil
from contextlib import chdir
from itertools import count, islice

import pytest
import torch
from helpers.rehearsal import SYNTHETIC, fetch_desed, lot

from sed_nb.data.audit import check
from sed_nb.data.manifest import find_dataset
from sed_nb.training.sweep import presets, sweep

TINY = {"steps": 2, "batch": "1,1,1", "clip_seconds": 2, "device": "cpu", "decoding": "paper"}
TINY |= {"front_end": "mel_40ms", "channels": "4,4,4", "dataset": "desed", "workers": 0}


def clips(prefix, remainder, many):
    """Clips of videos that are gone (a `remainder` of 0), end early (1) or are whole (3)."""
    videos = (f"{prefix}{n:010d}" for n in count())
    own = islice((video for video in videos if lot(video) % 30 == remainder), many)
    return [f"Y{video}_0.000_3.000.wav" for video in own]


def write_tables(metadata):
    def strong(names):
        events = "0.1\t0.5\tCat", "1.6\t1.8\tDog"
        return [
            "filename\tonset\toffset\tevent_label",
            *(f"{n}\t{e}" for n in names for e in events),
        ]

    weak = (f"{name}\tCat,Dog" for name in clips("w", 0, 1) + clips("w", 3, 2))
    tables = {
        "validation/validation": strong(clips("v", 0, 1) + clips("v", 1, 1) + clips("v", 3, 2)),
        "train/weak": ["filename\tevent_labels", *weak],
        "train/unlabel_in_domain": ["filename", *clips("u", 3, 2)],
    }
    for place in [*SYNTHETIC, "eval/public"]:
        tables[place] = strong(f"{place[0]}{n}.wav" for n in range(3))
    for name, rows in tables.items():
        (path := metadata / f"{name}.tsv").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(rows))


@pytest.fixture(scope="module", autouse=True)
def project(tmp_path_factory):
    write_tables(metadata := tmp_path_factory.mktemp("metadata"))
    with chdir(tmp_path_factory.mktemp("project")):
        fetch_desed(metadata, seconds=3)
        yield


def test_lost_and_short_clips_are_left_out():
    table = check(find_dataset("desed")).table()
    assert table.loc["validation", ["used", "missing", "short"]].tolist() == [2, 1, 1]


def test_huangs_tables(monkeypatch):
    options = TINY | {"preset": "huang", "seeds": 2, "teacher_channels": "2,2,2,2,2"}
    result = sweep(**options)
    assert list(result.tables) == ["table1", "table2", "table3"] and not result.failures
    sizes = [len(run.settings["runs"]) for run in result.ensembles.values()]
    assert sizes == [2, 2, 3, 3] and "ublished" not in result.to_markdown()
    assert result.tables["table3"].frame["best"].notna().sum() == 9
    for folder in result.runs["folder"]:
        settings = json.loads((result.folder / folder / "config.json").read_text())
        assert ("separator" in settings) == folder.startswith("SS")

    monkeypatch.setattr(presets, "is_desed", lambda _: True)
    tables = sweep(**options).tables
    assert tables["table2"].cells.loc["E-ATP", "Published mean ± SD"] == "0.421 ± 0.0115"
    assert tables["table3"].frame.loc["SED-Ensemble", "Published best"] == 0.497
    assert tables["table1"].frame.loc["SS E-ATP+I-GAP-1", "Published test"] == 0.404


def test_lius_tables(monkeypatch):
    options = TINY | {"preset": "liu"}
    monkeypatch.setattr(presets, "is_desed", lambda _: True)
    result = sweep(**options)
    assert [len(run.settings["runs"]) for run in result.ensembles.values()] == [3, 6, 6, 2]
    assert all("CG" in name for name in result.ensembles["S1"].settings["runs"])
    total = result.tables["table4"].frame.loc[presets.TOTAL]
    assert total["S2"] == result.ensembles["S2"].metrics["event_f1"]
    assert total["Published S2"] == 0.4955 and "| 0.4955 " in result.to_markdown()

    # A member that is trained again, to other weights, makes new ensembles.
    shutil.rmtree(result.folder / "APS-GLU_0")
    with monkeypatch.context() as patch:
        patch.setattr(torch, "manual_seed", lambda seed, real=torch.manual_seed: real(seed + 1))
        fused = sweep(**options).ensembles
    assert fused["S1"] == result.ensembles["S1"] and len(fused) == 4
    assert fused["S3"].folder != result.ensembles["S3"].folder
