"""Label files as people save them, and as they get them wrong."""

import pandas as pd
import pytest
from helpers.saving import WAYS, save

from sed_nb.core.events import Labels, event_table
from sed_nb.core.user_error import UserError
from sed_nb.data import labels as label_files
from sed_nb.data.labels import MAX_CLASSES, read_estimates, read_labels
from sed_nb.data.labels.tables import MAX_BYTES

FORMATS = ["tsv", "csv", "audacity", "raven"]
EVENTS = [("0.5", "2.25", "Dog"), ("1200.125", "1300", "Bébé"), ("3.0", "4.75", "Running water")]
EXPECTED = event_table(("café.wav", float(on), float(off), label) for on, off, label in EVENTS)
REFERENCE = Labels.strong(EXPECTED)
DCASE = ["filename", "onset", "offset", "event_label"]
RAVEN = ["Selection", "View", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "Annotation"]


def write(folder, format, events=EVENTS, way="clean", recording="café"):
    """One recording's events in a format. Audacity's file alone has no header."""
    if format == "audacity":
        return save(folder / f"{recording}.txt", events, "\t", way, header=False)
    if format == "raven":
        rows = [
            [str(n), "Spectrogram 1", onset, offset, "200.5", label]
            for n, (onset, offset, label) in enumerate(events, 1)
        ]
        return save(folder / f"{recording}.Table.1.selections.txt", [RAVEN, *rows], "\t", way)
    rows = [DCASE, *([f"{recording}.wav", *event] for event in events)]
    return save(folder / f"labels.{format}", rows, "\t" if format == "tsv" else ",", way)


def read(tmp_path, text, name="labels.csv", **options):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return read_labels(tmp_path / name, **options)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("format", FORMATS)
def test_every_way_of_saving_gives_the_same_events(tmp_path, format, way):
    labels = read_labels(write(tmp_path, format, way=way), filenames=["café.wav"])
    assert labels.kind == "strong" and labels.filenames == ["café.wav"]
    pd.testing.assert_frame_equal(labels.events, EXPECTED)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("delimiter", "\t,")
def test_every_way_of_saving_gives_the_same_tags_and_names(tmp_path, delimiter, way):
    rows = [["filename", "event_labels"], ["café.wav", "Dog,Bébé"], ["001", "7"], ["b.wav", ""]]
    weak = read_labels(save(tmp_path / "weak.txt", rows, delimiter, way))
    assert weak.kind == "weak" and weak.filenames == ["café.wav", "001", "b.wav"]
    assert weak.tags.values.tolist() == [["café.wav", "Dog"], ["café.wav", "Bébé"], ["001", "7"]]

    names = read_labels(save(tmp_path / "names.txt", [row[:1] for row in rows], delimiter, way))
    assert names.kind == "none" and names.filenames == weak.filenames


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("options", [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}])
def test_what_pandas_saves(tmp_path, index, options):
    EXPECTED.to_csv(tmp_path / "labels.csv", index=index, **options)
    pd.testing.assert_frame_equal(read_labels(tmp_path / "labels.csv").events, EXPECTED)


@pytest.mark.parametrize("rest", ["", ",,,", ",NA,NA,NA", " , "])
def test_a_name_alone_is_a_recording_with_no_events(tmp_path, rest):
    labels = read(tmp_path, f"{','.join(DCASE)}\nquiet.wav{rest}\na.wav,1,2,Dog\n")
    assert labels.filenames == ["quiet.wav", "a.wav"] and len(labels.events) == 1


@pytest.mark.parametrize("format", ["audacity", "raven"])
def test_a_folder_of_tracks_may_hold_empty_ones(tmp_path, format, caplog):
    write(tmp_path / "may", format)
    write(tmp_path, format, [], recording="quiet")
    (tmp_path / "README.txt").write_text("Recorded in the garden.")
    labels = read_labels(tmp_path)
    assert labels.filenames == ["may/café", "quiet"] and len(labels.events) == 3
    assert not caplog.records


@pytest.mark.parametrize("way", ["clean", "utf-16+crlf+semicolons+title+blank rows"])
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "event, cause",
    [
        (("7.5", "8", "Dgo"), "Unknown class 'Dgo'. Did you mean 'Dog'"),
        (("7.5", "7", "Dog"), "the offset 7.0 is before the onset 7.5"),
        (("-7", "8", "Dog"), "the onset -7.0 is negative"),
        (("7.5", "inf", "Dog"), "the offset is 'inf', not a number"),
        (("7.5", "", "Dog"), "the offset is empty"),
        (("7.5", "8", ""), "the class is empty"),
        (("7.5", "8", "dog"), "the class 'dog' is spelled 'Dog'"),
        (("7.5", "2000000", "Dog"), "over the limit of 1,000,000 seconds"),
    ],
)
def test_an_error_names_the_file_and_row(tmp_path, format, way, event, cause):
    path = write(tmp_path, format, [*EVENTS[:2], event, EVENTS[2]], way)
    lines = path.read_text("utf-8" if way == "clean" else "utf-16").splitlines()
    row = 1 + next(n for n, line in enumerate(lines) if event[0] in line.replace("7,5", "7.5"))
    with pytest.raises(UserError, match=cause) as error:
        read_estimates(path, REFERENCE)
    assert str(error.value).startswith(f"{path}, row {row}: ")


@pytest.mark.parametrize("format", FORMATS)
def test_estimates_for_a_recording_that_the_reference_lacks(tmp_path, format):
    path = write(tmp_path, format, recording="other")
    row = 1 if format == "audacity" else 2
    with pytest.raises(UserError, match=f"{path.name}, row {row}: 'other.* of the reference"):
        read_estimates(path, REFERENCE)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "is empty"),
        ("Dear diary,\nit rained.\n", "is not a label file"),
        ("RIFF\0\0\0\0WAVE", "is not plain text"),
        ("file,onset,label\na.wav,1,Dog\n", "row 1: there is no column called offset"),
        ("file,start_sample,end_sample,label\na.wav,1,2,Dog\n", "row 2: .*unit=samples@RATE"),
        ("file,kind of sound\na.wav,Dog\n", "row 1: there is no column called event_label"),
        ("file,label,class\na.wav,Dog,3\n", "row 1: the columns 'label' and 'class'"),
        ("file,onset,offset,label\na.wav,1,5,2,5,Dog\n", "row 2: has 6 cells for 4 columns"),
        ("file;onset;offset;label\na.wav;1,234;2.5;Dog\n", "row 2: .* differ in their decimal"),
        ("file\tonset\toffset\tlabel\na.wav 1 2 Dog\n", "row 2: 'a.wav 1 2 Dog' is one cell"),
        ("file;tags\na.wav;Dog\nb.wav,Cat\n", "row 3: 'b.wav,Cat' is one cell"),
        ("a.wav,1,2,Dog\nfile,onset,offset,label\n", "row 1: .* above the header"),
        ('1\t2\t"Dog\tmore"\n3\t4\tCat\n', "row 1: .* control character"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(UserError, match=f"labels.csv.*{cause}"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "a.wav\t1\t2\tBig dog\n",  # DCASE before 2018
        "File Name,Start Time (s),End Time (s),Species,Notes\na.wav,1,2,Big dog,windy\n",
        "filename,onset,offset,event_label\na.wav,1,2,Big\N{NO-BREAK SPACE}dog\n",
        "filename,onset,offset,event_label\n\ufefffilename,onset,offset,event_label\na,1,2,Big dog",
        "1\t2\tBig dog\n\\\t200.0\t3000.0\n",  # with Audacity's range of frequencies
        ",0,1,2\n0,1.0,2.0,Big dog\n",  # an Audacity track that has been through pandas
        'Selection\tBegin Time (s)\tEnd Time (s)\tAnnotation\tNote\n1\t1\t2\tBig dog\t"far off\n',
    ],
)
def test_other_spellings_of_one_event(tmp_path, text):
    labels = read(tmp_path, text, "a.txt", filenames=["a.wav"])
    assert labels.events.values.tolist() == [["a.wav", 1, 2, "Big dog"]]


def test_a_raven_table_across_recordings_uses_the_time_in_each(tmp_path):
    rows = [
        ["Selection", "Begin Time (s)", "End Time (s)", "Begin File", "Call", "File Offset (s)"],
        ["1", "1", "2", "a.wav", "Owl", "1"],
        ["2", "63.5", "64", "b.wav", "Owl", "3.5"],
    ]
    events = read_labels(save(tmp_path / "night.txt", rows, "\t")).events
    assert events.values.tolist() == [["a.wav", 1, 2, "Owl"], ["b.wav", 3.5, 4, "Owl"]]
    with pytest.raises(UserError, match="add the measurement File Offset"):
        read_labels(save(tmp_path / "night.txt", [row[:-1] for row in rows], "\t"))


def test_strong_labels_can_serve_as_weak_but_not_the_reverse(tmp_path):
    weak = read_labels(write(tmp_path, "tsv"), "weak")
    assert weak.events.empty and weak.classes == REFERENCE.classes
    with pytest.raises(UserError, match="holds tags without times"):
        read(tmp_path, "filename,event_labels\na.wav,Dog\n", kind="strong")


def test_a_file_over_the_limit_is_refused_unparsed(tmp_path):
    with (tmp_path / "huge.tsv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(UserError, match="huge.tsv: is over the limit of 64 MB"):
        read_labels(tmp_path / "huge.tsv")


@pytest.mark.parametrize("format", FORMATS)
def test_too_many_classes_stop_the_reading_at_once(tmp_path, format, monkeypatch):
    events = [("1", "2", f"class{n}") for n in range(2 * MAX_CLASSES)]
    assert len(read_labels(write(tmp_path, format, events[:MAX_CLASSES])).classes) == MAX_CLASSES

    monkeypatch.setattr(label_files, "to_labels", pytest.fail)
    row = MAX_CLASSES + 1 + (format != "audacity")
    with pytest.raises(UserError, match=f"row {row}: .* limit of 1000 classes"):
        read_labels(write(tmp_path, format, [*events, ("never", "reached", "Dog")]))


@pytest.mark.parametrize(
    "name, kind, clips, events",
    [
        ("validation/validation.tsv", "strong", 1168, 4236),
        ("eval/public.tsv", "strong", 692, 2765),
        ("train/weak.tsv", "weak", 1578, 0),
        ("train/unlabel_in_domain.tsv", "none", 14412, 0),
    ],
)
def test_deseds_label_files_read_as_pandas_reads_them(shared, name, kind, clips, events):
    path = shared / "desed-metadata" / name
    labels, table = read_labels(path), pd.read_csv(path, sep="\t")
    assert (labels.kind, len(labels.filenames), len(labels.events)) == (kind, clips, events)
    assert labels.filenames == table["filename"].unique().tolist()
    if kind == "strong":
        assert labels.events.values.tolist() == table.dropna().values.tolist()
    if kind == "weak":
        tags = table.set_index("filename")["event_labels"].str.split(",").explode()
        assert sorted(map(tuple, labels.tags.values)) == sorted(set(tags.items()))
