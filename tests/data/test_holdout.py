"""Which recordings are set aside: by class, and by site or subject."""

from pathlib import Path

import numpy as np
import pytest
import soundfile as sf

from sed_nb import UserError
from sed_nb.data.audit import audit
from sed_nb.data.holdout import partition
from sed_nb.data.manifest import add_split, find_dataset


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def add(split, recordings, layout="", labelled=True):
    """`recordings` has each one's site, and a letter for each of its classes."""
    rows = ["filename,onset,offset,event_label,site"]
    for n, (site, classes) in enumerate(recordings):
        (path := Path(split, site, f"{n}.wav")).parent.mkdir(parents=True, exist_ok=True)
        sf.write(path, np.random.default_rng([n, *split.encode()]).uniform(-1, 1, 800), 800)
        rows += [f"{path.relative_to(split)},0,1,{label},{site}" for label in classes]
    Path(f"{split}.csv").write_text("\n".join(rows))
    add_split("own", split, f"{split}.csv" if labelled else None, split, layout)
    return find_dataset("own")


def sides(parts):
    return [parts.train["strong"], parts.tuning, parts.validation]


def sites(subset):
    return {recording.path.parent.name for recording in subset.recordings}


def test_classes_in_three_recordings_are_on_all_three_sides():
    parts = partition(audit(add("train", [("x", label) for label in "abcde" * 3])))
    assert [side.labels.classes for side in sides(parts)] == [list("abcde")] * 3


@pytest.mark.parametrize("layout", ["group=folder", "group=site"])
def test_a_site_is_on_one_side(layout):
    add("unlabelled", [(site, "") for site in "pqrst"], "group=folder", labelled=False)
    recordings = [(site, "ab") for site in "pqrst" * 4] + [("p", "c")] * 3
    parts = partition(audit(add("train", recordings, layout)))
    train, tuning, validation = map(sites, sides(parts))
    assert sorted([*train, *tuning, *validation]) == list("pqrst") and len(train) == 3
    assert "p" in train and sites(parts.train["none"]) == train
    assert any(note.startswith("validation: has no c, as the groups") for note in parts.notes)


def test_training_yields_a_site_to_the_users_own_validation_split():
    add("validation", [("North", "a")], "group=site")
    checked = audit(add("train", [(site, "a") for site in ("north", "p", "q")], "group=folder"))
    assert checked.splits[1].shared == ["north/0.wav"]


@pytest.mark.parametrize(
    "recordings, layout, cause",
    [
        ([("p", "a"), ("q", "a")] * 5, "group=site", "too few groups to set any aside for tuning"),
        ([("p", "a"), ("", "a")], "group=site", "train.csv, row 3: 1.wav has no group"),
        ([("p", "a")], "group=folder:2", "too few folders"),
        ([("p", "a")], "group=patient", "names the column 'patient'"),
    ],
)
def test_groups_that_cannot_be_used_are_explained(recordings, layout, cause):
    with pytest.raises(UserError, match=cause):
        partition(audit(add("train", recordings, layout)))


def test_a_recording_has_one_group():
    dataset = add("train", [("p", "ab")], "group=site")
    Path("train.csv").write_text(Path("train.csv").read_text().replace("b,p", "b,q"))
    with pytest.raises(UserError, match="row 3: .* group 'q', and earlier in 'p'"):
        audit(dataset)
