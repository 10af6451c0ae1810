"""The audit, on data sets whose every fault was put there on purpose."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile as sf

from sed_nb.core.files import cache_folder
from sed_nb.core.user_error import UserError
from sed_nb.data.audio import probe
from sed_nb.data.audit import audit, check
from sed_nb.data.batches.clips import cut_clips
from sed_nb.data.features import FRONT_ENDS, ClipFormat
from sed_nb.data.holdout import partition
from sed_nb.data.manifest import add_split, find_dataset

STRONG = "filename,onset,offset,event_label\n"


def record(name, seed, seconds=2.0, rate=8000):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).integers(-9000, 9000, round(seconds * rate), np.int16)
    sf.write(name, noise, rate)


def add(split, labels):
    Path(f"{split}.csv").write_text(labels, encoding="utf-8")
    add_split("own", split, f"{split}.csv", split)
    return find_dataset("own")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record("train/a.wav", 0)
    record("validation/v.wav", 1)


def test_every_recording_is_counted_once():
    record("train/quiet.wav", 2)
    record("train/copy.flac", 1)
    record("train/extra.wav", 3)
    record("train/header.wav", 0, seconds=0)
    Path("train/nothing.wav").touch()
    Path("train/page.wav").write_text("<html>")
    others = "quiet.wav\nheader.wav\nnothing.wav\npage.wav\ngone.wav,0,1,Owl\ncopy.flac,0,1,Cat\n"
    add("train", f"{STRONG}a.wav,0,1,Dog\na.wav,1.5,2.5,Dog\na.wav,0,2,Cat\n{others}")
    result = audit(add("validation", f"{STRONG}v.wav,0,1,Cat\nlost.wav,0,1,Dog\n"))

    columns = ["expected", "found", "missing", "empty", "unreadable", "shared", "unlisted", "used"]
    counts = result.table()[columns].values.tolist()
    assert counts == [[7, 6, 1, 2, 1, 1, 1, 2], [2, 1, 1, 0, 0, 0, 0, 1]]
    assert result.class_counts().to_dict() == {
        "train": {"Cat": 1, "Dog": 2, "Owl": 0},
        "validation": {"Cat": 1, "Dog": 0, "Owl": 0},
    }
    train, validation = result.splits
    assert (
        train.labels.filenames == [r.filename for r in train.recordings] == ["a.wav", "quiet.wav"]
    )
    assert validation.coverage == 0.5
    for phrase in ["(page.wav)", "(copy.flac)", "0.500 s (train.csv, row 3)", "recording has Owl"]:
        assert phrase in result.report()


def test_check_lists_every_problem_and_training_stops_at_the_first():
    add("train", STRONG)
    rows = "a.wav,0,1,Dog\na.wav,1,0.5,Dog\na.wav,5,6,Dog\na.wav,-1,1,Dog\n"
    Path("train.csv").write_text(STRONG + rows)
    dataset = add("validation", f"{STRONG}v.wav,0,1,Dog\n")
    with pytest.raises(UserError, match="train.csv, row 3: .* 2 other problems"):
        audit(dataset)

    Path("validation.csv").write_text(f"{STRONG}v.wav,0,1,Dogs\n")
    result = check(dataset)
    places = [Path(problem.partition(":")[0]).name for problem in result.problems]
    assert places == ["validation.csv, row 2", *(f"train.csv, row {row}" for row in (3, 4, 5))]
    assert not result.ok and result.report().endswith("4 problems to mend.")


def test_a_label_file_that_cannot_be_read_hides_no_other_split():
    add("train", f"{STRONG}a.wav,0,1,Dog\n")
    dataset = add("validation", f"{STRONG}v.wav,0,1,Dog\n")
    Path("validation.csv").write_text(f"{STRONG}v.wav,soon,1,Dog\n")
    result = check(dataset)
    assert len(result.problems) == 1 and "validation.csv, row 2" in result.problems[0]
    assert result.table()["used"].tolist() == [1, 0] and "1 problem to mend" in result.report()


@pytest.mark.parametrize("held_out", ["tuning", "validation", "test"])
def test_held_out_audio_leaves_training_whichever_roles_are_asked_for(held_out):
    record("train/b.wav", 5)
    record(f"{held_out}/renamed.flac", 5)
    add("train", "file,tags\na.wav,Dog\nb.wav,Dog\n")
    [train] = audit(add(held_out, "file,tags\nrenamed.flac,Dog\n"), roles=["train"]).splits
    assert train.shared == ["b.wav"] and train.labels.filenames == ["a.wav"]


def test_another_download_of_a_held_out_clip_leaves_training():
    same, later = "Y7HSpbwWrii0_10.000_20.000.wav", "Y7HSpbwWrii0_20.000_30.000.wav"
    public = "YWP8aI1IXNCQ_0.000_5.000.wav"
    files = [f"train/{name}" for name in (same, later, public)]
    for seed, file in enumerate([*files, f"validation/{same}", "test/WP8aI1IXNCQ_0_5.wav"]):
        record(file, seed)
    add("train", f"file,tags\n{same},Dog\n{later},Dog\n{public},Dog\n")
    add("validation", f"file,tags\n{same},Dog\n")
    train, validation = audit(add("test", "file,tags\nWP8aI1IXNCQ_0_5.wav,Dog\n")).splits
    assert train.shared == [same, public] and train.labels.filenames == [later]
    assert validation.labels.filenames == [same]


def test_a_clip_that_came_back_short_is_left_out_but_a_wrong_time_is_a_problem():
    clip = "Y7HSpbwWrii0_10.000_20.000.wav"
    record(f"validation/{clip}", 2, seconds=9.2)
    add("train", f"{STRONG}a.wav,0,1,Dog\n")
    rows = f"{STRONG}v.wav,0,1,Dog\n{clip},1,2,Dog\n"
    dataset = add("validation", f"{rows}{clip},9.5,10,Dog\n")
    result = audit(dataset)
    assert result.table().loc["validation", ["found", "short", "used"]].tolist() == [2, 1, 1]
    assert result.splits[1].labels.filenames == ["v.wav"] and result.splits[1].coverage == 0.5
    assert f"1 recording cut off before a labelled event ({clip})" in " ".join(result.notes)

    Path("validation.csv").write_text(f"{rows}{clip},95,100,Dog\n")
    with pytest.raises(UserError, match="row 4: the onset 95.0 is past the end"):
        audit(dataset)


def test_silence_is_not_a_leak():
    for name in ["train/zero.wav", "validation/zero.wav"]:
        sf.write(name, np.zeros(8000), 8000)
    add("train", f"{STRONG}a.wav,0,1,Dog\nzero.wav\n")
    train = audit(add("validation", f"{STRONG}zero.wav\n")).splits[0]
    assert train.silent == ["zero.wav"] and not train.shared


def test_names_from_another_computer_find_their_recordings():
    record("train/May/cafe\u0301.WAV", 2)
    rows = "A,0,1,Dog\na.wav,1,2,Dog\nD:\\field\\may\\café.wav,0,1,Dog\n"
    [train] = audit(add("train", STRONG + rows)).splits
    assert {r.path.name for r in train.recordings} == {"a.wav", "cafe\u0301.WAV"}
    assert len(train.recordings) == 2 and len(train.labels.events) == 3 and train.coverage == 1


def test_audacity_tracks_may_lie_beside_their_recordings():
    Path("train/a.txt").write_text("0.5\t1\tDog\n")
    add_split("own", "train", "train")
    [train] = audit(find_dataset("own")).splits
    assert [r.path.name for r in train.recordings] == ["a.wav"] and train.labels.classes == ["Dog"]


@pytest.mark.parametrize(
    "rows, cause",
    [("a.wav\n", "no training split with a labelled sound"), ("b.wav,0,1,Dog\n", "no usable")],
)
def test_nothing_to_learn_from(rows, cause):
    with pytest.raises(UserError, match=cause):
        audit(add("train", STRONG + rows))


def test_a_recording_over_the_limit_is_refused_from_its_header(monkeypatch):
    record("train/a.wav", 0, seconds=probe.MAX_HOURS * 3600 + 1, rate=1)
    monkeypatch.setattr(probe, "read_blocks", pytest.fail)
    with pytest.raises(UserError, match="a.wav: is over the limit of 24 hours"):
        audit(add("train", f"{STRONG}a.wav,0,1,Dog\n"))


def test_audio_is_decoded_again_only_when_it_or_the_memo_changes(monkeypatch, tmp_path):
    decoded, decode = [], probe.probe
    monkeypatch.setenv("SED_NB_CACHE", str(tmp_path))
    monkeypatch.setattr(probe, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(probe, "probe", lambda path: decoded.append(path) or decode(path))
    dataset = add("train", f"{STRONG}a.wav,0,1,Dog\n")

    def recording():
        return audit(dataset).splits[0].recordings[0]

    first = recording()
    assert recording() == first and len(decoded) == 1
    [memo] = (cache_folder() / "probes").iterdir()
    memo.write_bytes(memo.read_bytes().replace(b"2.0", b"9.0"))
    assert recording() == first and len(decoded) == 2

    stat = os.stat("train/a.wav")
    record("new.wav", 9)
    os.utime("new.wav", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    os.replace("new.wav", "train/a.wav")
    assert recording().digest != first.digest


@pytest.mark.parametrize("validation", ["validation", "validation/validation"])
def test_desed_with_its_real_labels_and_a_few_clips(shared, validation):
    home = Path("data/desed")
    synthetic = "synthetic20" if validation == "validation" else "synthetic21_train"
    record(home / f"audio/train/{synthetic}/soundscapes/0.wav", 0)
    (home / f"metadata/train/{synthetic}").mkdir(parents=True)
    (home / f"metadata/train/{synthetic}/soundscapes.tsv").write_text(f"{STRONG}0.wav,0,1,Dog\n")
    for labels, audio in {
        "train/weak": "train/weak",
        "train/unlabel_in_domain": "train/unlabel_in_domain",
        "validation/validation": validation,
        "eval/public": "eval/public",
    }.items():
        copy = home / f"metadata/{labels}.tsv"
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes((shared / f"desed-metadata/{labels}.tsv").read_bytes())
        for name in pd.read_csv(copy, sep="\t")["filename"].unique()[:3]:
            record(home / "audio" / audio / name, list(name.encode()), seconds=10)

    result = check(find_dataset("desed"))
    assert result.ok and len(result.classes) == 10
    table = result.table().drop("synthetic")
    assert table["expected"].tolist() == [1578, 14412, 1168, 692]
    assert (table["used"] == 3).all() and (table["missing"] == table["expected"] - 3).all()


def test_the_manifests_layout_is_used_and_suggested():
    Path("train.csv").write_text("take,start,end,label\na,500,1500,Dog\n")
    add_split("own", "train", "train.csv", layout="filename=take")
    [problem] = check(find_dataset("own")).problems
    assert "put 'filename=take, unit=ms' in the manifest's layout column" in problem

    manifest = Path("data_manifest.csv")
    manifest.write_text(manifest.read_text().replace("filename=take", '"filename=take, unit=ms"'))
    [checked] = audit(find_dataset("own")).splits
    assert checked.labels.events.values.tolist() == [["a", 0.5, 1.5, "Dog"]]


def test_an_unnamed_event_is_counted_and_neither_trained_on_nor_held_out():
    rows = [f"{n}.wav,0.1,0.6,Dog\n" + f"{n}.wav,0.8,1.3,\n" * (n < 3) for n in range(5)]
    for n in range(5):
        record(f"train/{n}.wav", 10 + n)
    result = audit(add("train", STRONG + "".join(rows)))
    assert "train: has 3 unnamed events, 1.5 s in all (train.csv, row 3)" in result.report()

    parts = partition(result)
    assert {*parts.tuning.labels.filenames, *parts.validation.labels.filenames} == {
        "3.wav",
        "4.wav",
    }
    clips = cut_clips(
        parts.train["strong"], ["Dog"], ClipFormat(FRONT_ENDS["mel_20ms"], seconds=10)
    )
    assert [(c.start, c.start + c.seconds, c.tags) for c in clips] == [
        (0, 0.8, (0,)),
        (1.3, 2, ()),
    ] * 3

    scored = partition(audit(add("validation", f"{STRONG}v.wav,0,1,Dog\nv.wav,1,2,\n")))
    assert any(re.match("validation: has 1 unnamed event.*false alarm", n) for n in scored.notes)
