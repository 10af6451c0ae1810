"""Praat's TextGrids and Label Studio's exports."""

import csv
import json

import pytest

from sed_nb.core.user_error import UserError
from sed_nb.data.labels import read_labels

SOUNDS = [(0, 1.2, ""), (1.2, 2.4, 'Bébé "A"'), (2.4, 3, " ")]
TIERS = {"sounds": SOUNDS, "knocks": [(0.5, "Door")]}
BABY, DOOR = ["yard", 1.2, 2.4, 'Bébé "A"'], ["yard", 0.5, 0.5, "Door"]


def textgrid(tiers, short=False):
    """The text that Praat saves. The short form has the values alone."""
    lines = [("xmin = ", 0), ("xmax = ", 3), ("tiers? ", "<exists>"), ("size = ", len(tiers))]
    lines.append(("item []:", ""))
    for n, (name, entries) in enumerate(tiers.items(), 1):
        points = bool(entries) and len(entries[0]) == 2
        kind, items = ("TextTier", "points") if points else ("IntervalTier", "intervals")
        lines += [(f"item [{n}]:", ""), ("class = ", f'"{kind}"'), ("name = ", f'"{name}"')]
        lines += [("xmin = ", 0), ("xmax = ", 3), (f"{items}: size = ", len(entries))]
        for m, (*times, text) in enumerate(entries, 1):
            keys = ["number = ", "mark = "] if points else ["xmin = ", "xmax = ", "text = "]
            quoted = '"' + text.replace('"', '""') + '"'
            lines += [(f"{items} [{m}]:", ""), *zip(keys, [*times, quoted], strict=True)]
    body = [str(v) for _, v in lines if v != ""] if short else [f"{k}{v} " for k, v in lines]
    return "\n".join(['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *body])


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "latin-1"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_textgrid_as_praat_saves_it(tmp_path, short, encoding, line_end):
    text = "\ufeff" * (encoding == "utf-16-be") + textgrid(
        {"notes": [(0, 3, "")], "sounds": SOUNDS}, short
    )
    (tmp_path / "yard.TextGrid").write_text(text, encoding, newline=line_end)
    (tmp_path / "quiet.TextGrid").write_text(textgrid({"sounds": [(0, 3, "")]}, short))
    labels = read_labels(tmp_path)
    assert labels.filenames == ["quiet", "yard"] and labels.events.values.tolist() == [BABY]
    assert labels.ignored.empty


@pytest.mark.parametrize("short", [False, True])
def test_several_tiers_need_a_layout(tmp_path, short):
    (path := tmp_path / "yard.TextGrid").write_text(textgrid(TIERS, short), "utf-8")
    assert read_labels(path, layout="keep=tier:knocks").events.values.tolist() == [DOOR]
    assert read_labels(path, layout="keep=all").events.values.tolist() == [BABY, DOOR]
    assert read_labels(path, layout="event_label=tier").classes == ["knocks", "sounds"]
    for layout, cause in [("", "keep=tier:sounds"), ("keep=tier:sound", "Did you mean 'sounds'")]:
        with pytest.raises(UserError, match=cause):
            read_labels(path, layout=layout)


@pytest.mark.parametrize("short", [False, True])
def test_a_textgrid_cut_short_anywhere_is_refused(tmp_path, short):
    lines = textgrid(TIERS, short).splitlines()
    for length in range(1, len(lines)):
        (path := tmp_path / "yard.TextGrid").write_text("\n".join(lines[:length]), "utf-8")
        with pytest.raises(UserError, match="yard.TextGrid: is cut short"):
            read_labels(path, layout="keep=all")


EXPORTS = ["json", "min", "csv", "tsv"]
UPLOAD = "/data/upload/1/ab12cd34-"


def region(start, *labels):
    return {"start": start, "end": start + 1, "channel": 0, "labels": list(labels)}


def annotation(annotator=1, cancelled=False, day=1, **controls):
    result = [{"from_name": n, "value": v} for n, values in controls.items() for v in values]
    about = {"completed_by": annotator, "was_cancelled": cancelled, "updated_at": f"2024-01-0{day}"}
    return {"id": day, "result": result, **about}


def flat_rows(number, audio, annotations):
    """A task in the flat exports, where a lone choice is bare text."""
    for own in annotations or [None]:
        row = {"id": number, "audio": audio, "site": "north", "lead_time": 5.2}
        for result in own["result"] if own else []:
            name, value = result["from_name"], result["value"]
            if "start" in value:
                row.setdefault(name, []).append(value)
            else:
                row[name] = value if value["choices"][1:] else value["choices"][0]
        if own:
            row |= {"annotation_id": own["id"], "annotator": own["completed_by"]}
            row |= {name: own[name] for name in ("was_cancelled", "updated_at")}
        yield row


def export(folder, format, tasks):
    path, numbered = folder / f"project.{format}", list(enumerate(tasks.items(), 1))
    rows = [row for n, task in numbered for row in flat_rows(n, *task)]
    if format == "json":
        rows = [{"id": n, "data": {"audio": a}, "annotations": own} for n, (a, own) in numbered]
    if format in ("json", "min"):
        path.write_text(json.dumps(rows, indent=2 if format == "min" else None))
        return path
    with path.open("w", newline="", encoding="utf-8") as file:
        names, delimiter = sorted({name for row in rows for name in row}), ",\t"[format == "tsv"]
        writer = csv.DictWriter(file, names, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for row in rows:
            writer.writerow(
                {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()}
            )
    return path


@pytest.mark.parametrize("format", EXPORTS)
def test_regions_are_events(tmp_path, format):
    regions = [region(1, "Dog", "Bébé, crying"), region(5)]
    tasks = {
        f"{UPLOAD}my_yard.wav": [annotation(label=regions, mood=[{"choices": ["calm"]}])],
        "/data/local-files/?d=may/night%201.wav": [annotation()],
        "s3://bucket/june/b.wav?signature=x": [
            annotation(cancelled=True),
            annotation(label=[region(3, "Dog")]),
        ],
        f"{UPLOAD}skipped.wav": [annotation(cancelled=True)],
        f"{UPLOAD}unheard.wav": [],
    }
    on_disk = ["my yard.wav", "may/night 1.wav", "june/b.wav"]
    labels = read_labels(export(tmp_path, format, tasks), filenames=on_disk)
    assert labels.filenames == on_disk and labels.ignored.values.tolist() == [["my yard.wav", 5, 6]]
    assert labels.events.values.tolist() == [
        ["my yard.wav", 1, 2, "Bébé, crying"],
        ["my yard.wav", 1, 2, "Dog"],
        ["june/b.wav", 3, 4, "Dog"],
    ]


@pytest.mark.parametrize("format", EXPORTS)
def test_choices_are_tags(tmp_path, format):
    choices = {"a.wav": ["Chirp, tweet"], "b.wav": ["Dog", "Cat"]}
    tasks = {UPLOAD + n: [annotation(topic=[{"choices": own}])] for n, own in choices.items()}
    labels = read_labels(export(tmp_path, format, tasks | {"c.wav": [annotation()]}))
    assert labels.kind == "weak" and labels.filenames == ["a.wav", "b.wav", "c.wav"]
    assert labels.tags.values.tolist() == [
        ["a.wav", "Chirp, tweet"],
        ["b.wav", "Cat"],
        ["b.wav", "Dog"],
    ]


@pytest.mark.parametrize("format", EXPORTS)
def test_annotations_of_one_recording_are_never_added_up(tmp_path, format):
    dog, cat = [region(1, "Dog")], [region(1, "Cat")]
    agreeing = export(
        tmp_path, format, {"a.wav": [annotation(1, label=dog), annotation(2, label=dog)]}
    )
    assert len(read_labels(agreeing).events) == 1

    path = export(
        tmp_path, format, {"a.wav": [annotation(1, day=2, label=dog), annotation(2, label=cat)]}
    )
    with pytest.raises(UserError, match="a.wav has 2 annotations that differ.*keep=latest:yes"):
        read_labels(path)
    assert read_labels(path, layout="keep=latest:yes").classes == ["Dog"]
    assert read_labels(path, layout="keep=annotator:2").classes == ["Cat"]


@pytest.mark.parametrize("format", EXPORTS)
def test_two_controls_of_regions_need_a_layout(tmp_path, format):
    both = annotation(animal=[region(1, "Dog")], call=[region(1, "bark")])
    with pytest.raises(UserError, match="event_label=animal"):
        read_labels(path := export(tmp_path, format, {"a.wav": [both]}))
    assert read_labels(path, layout="event_label=call").classes == ["bark"]


def test_a_folder_of_annotations_from_cloud_storage(tmp_path):
    own = [annotation(cancelled=True), annotation(label=[region(1, "Dog")]), annotation()]
    for n, each in enumerate(own):
        task = {"id": n, "data": {"audio": f"{n}.wav"}}
        (tmp_path / f"{n}.json").write_text(json.dumps(each | {"task": task}))
    labels = read_labels(tmp_path)
    assert labels.filenames == ["1.wav", "2.wav"] and labels.classes == ["Dog"]


def test_two_uploads_of_one_name_stay_two_recordings(tmp_path):
    names = ["0000000a-rec.wav", "0000000b-rec.wav"]
    tasks = {f"/data/upload/1/{name}": [annotation(label=[region(1, "Dog")])] for name in names}
    assert read_labels(export(tmp_path, "json", tasks)).filenames == names


def test_a_recording_of_thousands_of_regions_fits_its_cell(tmp_path):
    tasks = {"a.wav": [annotation(label=[region(2 * n, "Dog") for n in range(3000)])]}
    assert len(read_labels(export(tmp_path, "csv", tasks)).events) == 3000


@pytest.mark.parametrize(
    "text, cause",
    [
        ('[{"file": "a.wav", "start": 1, "end": 2, "label": "Dog"}]', "is not an export of Label"),
        ('[{"audio": "a.wav", "start": 1, "end": 2, "label": "Dog"}]', "is not an export of Label"),
        (
            '[{"data": {"audio": "a.wav"}, "annotations": [{"result": 3}]}]',
            "is not an export of Label",
        ),
        ('[{"data": {"audio": "a.wav"}, "annotations": [', "holds broken JSON"),
        ('[{"data": {"audio": "a.wav"}, "annotations": []}]', "has no finished annotation"),
    ],
)
def test_other_json_is_refused(tmp_path, text, cause):
    (tmp_path / "labels.json").write_text(text)
    with pytest.raises(UserError, match=f"labels.json: .*{cause}"):
        read_labels(tmp_path / "labels.json")
