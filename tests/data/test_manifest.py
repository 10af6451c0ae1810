"""Finding data sets by name, file and folder, and adding one's own."""

import shutil
from pathlib import Path

import pytest
from helpers.saving import WAYS, save

from sed_nb.core.files import MANIFEST, starter_folder
from sed_nb.core.user_error import UserError
from sed_nb.data import manifest
from sed_nb.data.labels.tables import Sheet
from sed_nb.data.manifest import add_split, find_dataset
from sed_nb.data.manifest.splits import Split, role_of

ROWS = [
    ["dataset", "split", "kind", "audio", "labels", "clips", "licence"],
    ["jardín", "train", "strong", "été", "labels.csv", "1578", "CC BY, 4.0"],
    ["jardín", "unlabelled", "none", "more", "", "", ""],
]
STRONG = "filename,onset,offset,event_label\na.wav,1,2,Dog\n"
SYNTHETIC_21 = "train/synthetic21_train/soundscapes"
TUNING = "validation/synthetic21_validation/soundscapes"
LAYOUTS = {  # each split's folder of audio, and its label file if that is named otherwise
    "2020": {
        "synthetic": "audio/train/synthetic20/soundscapes",
        "validation": "audio/validation",
    },
    "2021": {
        "synthetic": f"audio/{SYNTHETIC_21}",
        "tuning": f"audio/{TUNING}",
        "validation": "audio/validation/validation",
        "public": "audio/eval/public",
    },
    "2023": {
        "synthetic": f"dcase_synth/audio/{SYNTHETIC_21}_16k",
        "tuning": f"dcase_synth/audio/{TUNING}_16k",
        "validation": "audio/validation/validation_16k",
    },
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ["été", "more"]:
        (tmp_path / folder).mkdir()
    (tmp_path / "labels.csv").write_text(STRONG)
    return tmp_path


def lay_out(folder, layout):
    places = {"weak": "audio/train/weak", "unlabelled": "audio/train/unlabel_in_domain"}
    places |= LAYOUTS[layout]
    for split, audio in places.items():
        labels = audio.replace("audio", "metadata").removesuffix("_16k")
        labels = "metadata/validation/validation" if split == "validation" else labels
        for file in (folder / audio / "a.wav", folder / f"{labels}.tsv"):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
    return {split: folder / audio for split, audio in places.items()}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_saving_gives_the_same_splits_and_takes_a_new_row(project, way):
    before = save(project / MANIFEST, ROWS, ",", way).read_bytes()
    expected = [
        Split("train", "train", "strong", project / "été", project / "labels.csv", 1578),
        Split("unlabelled", "train", "none", project / "more"),
    ]
    assert find_dataset("jardín").splits == expected

    added = add_split("jardín", "more", "labels.csv", "validation")
    assert (project / MANIFEST).read_bytes().startswith(before)
    assert find_dataset("jardín").splits == [*expected, added]


@pytest.mark.parametrize(
    "cell, count", [("1578.0", 1578), ("1,578", 1578), ("1\xa0578", 1578), ("NA", None)]
)
def test_counts_from_pandas_spreadsheets_and_r(project, cell, count):
    save(project / MANIFEST, [ROWS[0], ["own", "train", "none", "more", "NA", cell]], ",")
    assert find_dataset("own").splits[0].expected == count


@pytest.mark.parametrize(
    "cells, cause",
    [
        (["holdout", "weak", "more", "labels.csv"], "does not say what it is for"),
        (["train", "storng", "more", "labels.csv"], "Did you mean 'strong'"),
        (["train", "weak", "lost", "labels.csv"], "there is no audio folder .*lost"),
        (["train", "weak", "more", "lost.csv"], "there is no label file .*lost.csv"),
        (["train", "weak", "", "labels.csv"], "no audio folder is given"),
        (["train", "weak", "more", ""], "needs a label file"),
        (["validation", "none", "more", ""], "needs labels"),
        (["train", "weak", "more", "labels.csv", "many"], "not a whole number"),
        (ROWS[1][1:], "repeats an earlier row"),
    ],
)
def test_an_error_names_the_manifest_and_row(project, cells, cause):
    other = ["other", "train", "none", "more"]
    save(project / MANIFEST, [*ROWS, ["jardín", *cells], other], ",", "title")
    with pytest.raises(UserError, match=f"{MANIFEST}, row 5: .*{cause}"):
        find_dataset("jardín")
    assert find_dataset("other").name == "other"


def test_paths_are_relative_to_the_manifest(project, monkeypatch, tmp_path_factory):
    save(project / MANIFEST, ROWS, ",")
    expected = find_dataset("jardín")
    monkeypatch.chdir(project / "more")
    assert find_dataset("JARDÍN") == expected
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert find_dataset(project / MANIFEST) == expected

    save(project / MANIFEST, [*ROWS, ["other", "train", "none", "more"]], ",")
    assert find_dataset(f"{project / MANIFEST}:jardín") == expected
    with pytest.raises(UserError, match="lists jardín, other. Choose one"):
        find_dataset(project / MANIFEST)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", [None, "desed", "data/desed"])
def test_each_of_deseds_layouts(project, layout, name):
    expected = lay_out(project / "data/desed", layout)
    dataset = find_dataset(name)
    assert dataset.name == "desed" and not dataset.synthetic
    assert {split.name: split.audio for split in dataset.splits} == expected
    assert all(split.labels.is_file() for split in dataset.splits)
    assert dataset.splits[0].expected == (2584 if layout == "2020" else 10000)
    assert set(dataset.absent) == {"tuning", "public"} - set(expected)


def test_deseds_name_and_folder_mean_the_same(project):
    lay_out(project / "data/desed", "2020")
    expected = lay_out(project / "data/desed", "2021")
    elsewhere = find_dataset(shutil.copytree(project / "data/desed", project / "copy"))
    assert elsewhere.splits[0].audio == project / "copy/audio" / SYNTHETIC_21

    added = add_split("desed", "more", "labels.csv", "strong")
    dataset = find_dataset("data/desed")
    assert dataset == find_dataset("desed")
    assert (dataset.splits[0].audio, dataset.splits[-1]) == (expected["synthetic"], added)

    shutil.rmtree(expected["weak"])
    assert find_dataset("data/desed").absent == ("weak",)


def test_a_broken_desed_never_becomes_the_demo(project):
    shutil.rmtree(lay_out(project / "data/desed", "2021")["weak"])
    with pytest.raises(UserError, match="no audio folder .*weak. Run: sed-nb data fetch desed"):
        find_dataset()
    assert not (project / "data/demo").exists()


@pytest.mark.parametrize("name", ["", "nothing", "lost.csv", "more", "labels.csv"])
def test_what_is_no_data_set(name):
    with pytest.raises(UserError, match="Unknown data set|DESED's layout|is not a manifest"):
        find_dataset(name)


def test_the_shipped_manifest_serves_any_project_and_keeps_its_own_rows(project, monkeypatch):
    shipped = project / "site-packages/sed_nb/starter" / MANIFEST
    shipped.parent.mkdir(parents=True)
    text = (starter_folder() / MANIFEST).read_text() + "garden,train,none,elsewhere,,,,\n"
    shipped.write_text(text)
    monkeypatch.setattr(manifest, "starter_folder", lambda: shipped.parent)
    lay_out(project / "data/desed", "2021")
    desed = find_dataset("desed")
    assert all(split.audio.is_relative_to(project / "data/desed") for split in desed.splits)
    with pytest.raises(UserError, match="Unknown data set 'garden'"):
        find_dataset("garden")

    added = add_split("garden", "more", "labels.csv")
    assert find_dataset("garden").splits == [added] and find_dataset("desed") == desed
    assert shipped.read_text() == text


def test_added_rows_move_with_the_project(project, monkeypatch, tmp_path_factory):
    add_split("garden", project / "été", project / "labels.csv")
    add_split("garden", "more")
    moved = shutil.copytree(project, tmp_path_factory.mktemp("moved") / "copy")
    monkeypatch.chdir(moved)
    splits = [(split.name, split.kind, split.audio) for split in find_dataset("garden").splits]
    assert splits == [("train", "strong", moved / "été"), ("train (2)", "none", moved / "more")]


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["garden", "more", "labels.csv", "validation"], "already has this data"),
        (["garden", "lost"], "no audio folder"),
        (["garden", "été", "lost.csv"], "lost.csv: cannot be read"),
        (["garden", "été", "labels.csv", "spare"], "does not say what it is for"),
        (["demo", "été"], "cannot be called"),
        (["=a,b", "été"], "cannot be called"),
    ],
)
def test_a_refused_row_changes_nothing(arguments, cause):
    add_split("garden", "more", "labels.csv")
    before = Path(MANIFEST).read_bytes()
    with pytest.raises(UserError, match=cause):
        add_split(*arguments)
    assert Path(MANIFEST).read_bytes() == before


@pytest.mark.parametrize("name", ["dev", "train_test", "weak_heldout", "strongval", "2024"])
def test_a_doubtful_split_is_never_trained_on(name):
    with pytest.raises(UserError, match="does not say what it is for"):
        role_of(name)


@pytest.mark.parametrize("way", WAYS)
def test_a_manifest_gains_the_layout_column_and_loses_nothing(project, way):
    save(project / MANIFEST, ROWS, ",", way)
    before, lines = find_dataset("jardín").splits, Sheet(project / MANIFEST).text.splitlines()
    (project / "own.csv").write_text("a.wav,1500,500,Dog,train\nb.wav,1500,500,Dog,test\n")
    layout = "filename=1, onset=2, duration=3, event_label=4, unit=ms, keep=5:"
    added = [add_split("jardín", "more", "own.csv", s, layout + s) for s in ("test", "train")]

    after = find_dataset("jardín").splits
    assert after[:3] == [*before, added[0]] and str(after[3].layout) == f"{layout}train"
    changed = set(lines) - set(Sheet(project / MANIFEST).text.splitlines())
    assert [line.lower().count("dataset") for line in changed] == [1]
