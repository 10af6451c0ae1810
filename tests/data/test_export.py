"""Detections written in each format read back the same, and overwrite nobody's work."""

import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sed_nb.core.events import event_table
from sed_nb.core.user_error import UserError
from sed_nb.data.export import FORMATS, format_events, write_events
from sed_nb.data.labels import read_labels

EVENTS = event_table([("yard.wav", 0.5, 2, "Dog")]).assign(confidence=0.75)
NAMES = ["a.wav", "a.mp3", "-x.wav", "may/é 1,2.flac", "001.wav", "=1+1.ogg", "it's.wav", "a.b.wav"]
CLASSES = [
    "Dog",
    "Bébé",
    "犬",
    "na",
    "7",
    "Cry, baby",
    "a;b",
    "=SUM(A1)",
    "'+x",
    '12" bell',
    "start",
]
CLASSES += ["#1", "label", "a|b", '"Hi" there']
milliseconds = st.integers(0, 10**7).map(lambda n: n / 1000)
event = st.tuples(st.sampled_from(NAMES), milliseconds, milliseconds, st.sampled_from(CLASSES))


def assert_round_trip(events, filenames, format, path):
    write_events(events, path, format, filenames)
    labels = read_labels(path, filenames=filenames)
    assert sorted(labels.filenames) == sorted(filenames)
    assert sorted(labels.events.values.tolist()) == sorted(events.values[:, :4].tolist())


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(rows=st.lists(event, max_size=6))
def test_any_events_read_back(format, rows):
    events = event_table((name, *sorted(times), label) for name, *times, label in rows)
    with tempfile.TemporaryDirectory() as folder:
        assert_round_trip(events.assign(confidence=0.5), NAMES, format, Path(folder, "out"))


@pytest.mark.parametrize("format", FORMATS)
def test_deseds_validation_labels_read_back(shared, tmp_path, format):
    labels = read_labels(shared / "desed-metadata/validation/validation.tsv")
    assert_round_trip(labels.events, labels.filenames, format, tmp_path / "out")


def test_the_text_of_each_format(tmp_path):
    texts = [write_events(EVENTS, tmp_path / name, name)[0].read_text() for name in FORMATS]
    assert texts[:3] == [
        "filename\tonset\toffset\tevent_label\nyard.wav\t0.500\t2.000\tDog\n",
        "filename,onset,offset,event_label,confidence\nyard.wav,0.500,2.000,Dog,0.7500\n",
        "0.500\t2.000\tDog\n",
    ]
    raven = pd.read_csv(tmp_path / "raven/yard.Table.1.selections.txt", sep="\t")
    columns = ["Selection", "Begin Time (s)", "End Time (s)", "Begin File", "Annotation"]
    assert raven[columns].values.tolist() == [[1, 0.5, 2, "yard.wav", "Dog"]]


def test_a_spreadsheet_gets_no_formula():
    events = event_table([("-x.wav", 0, 1, "=1+1"), ("@x.wav", 0, 1, "+1")])
    lines = format_events(events, "csv", header=False).splitlines()
    assert lines == ["'-x.wav,0.000,1.000,'=1+1", "'@x.wav,0.000,1.000,'+1"]


@pytest.mark.parametrize("format", ["audacity", "raven"])
def test_tracks_stay_in_their_folder(tmp_path, format):
    names = ["../up.wav", str(tmp_path / "absolute.wav")]
    written = write_events(event_table(), tmp_path / "out", format, names)
    assert len(written) == 2 and list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_a_users_own_track_is_kept_unless_asked(tmp_path):
    (tmp_path / "yard.txt").write_text("1\t2\tMine\n")
    with pytest.raises(UserError, match="yard.txt: exists"):
        write_events(EVENTS, tmp_path, "audacity", ["first.wav"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["1\t2\tMine\n"]

    write_events(EVENTS, tmp_path, "audacity", overwrite=True)
    assert "Dog" in (tmp_path / "yard.txt").read_text()


def test_a_wrong_format_or_target_is_named(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'raven'"):
        write_events(EVENTS, tmp_path / "out", "ravn")
    with pytest.raises(UserError, match="is written to a file"):
        write_events(EVENTS, tmp_path, "csv")
