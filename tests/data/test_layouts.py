"""Tables that do not explain themselves: none is guessed at, and a layout reads each."""

import json
import re
import shlex

import pytest

from sed_nb.cli.main import main
from sed_nb.core.user_error import UserError
from sed_nb.data.labels import read_estimates, read_labels

DOG = [["a.wav", 1.5, 2, "Dog"]]
DCASE = "filename,onset,offset,event_label"
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)"
SELECTION = "1\tSpectrogram 1\t1\t1.5\t2\t200"


@pytest.fixture
def read(tmp_path):
    def read(text, layout="", name="a.txt", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_labels(tmp_path / name, layout=layout, **options)

    return read


def events(read, text, layout="", name="a.txt"):
    return read(text, layout, name, filenames=["a.wav"]).events.values.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "recording_id,start,end,label\na.wav,1.5,2,Dog",
        "file,recording_id,start,end,label\na.wav,17,1.5,2,Dog",
        "segment_id\tstart_time_seconds\tend_time_seconds\tlabel\na\t1.5\t2\tDog",
        "label,onset_s,offset_s,notated_path,annot_path,sequence,annotation\nDog,1.5,2,a.wav,a.mat,0,0",
        "onset_s,offset_s,onset_sample,offset_sample,label\n1.5,2,12000,16000,Dog",
        "file,start (ms),end_ms,label\na.wav,1500,2000,Dog",
        "file,onset,duration,label\na.wav,1.5,0.5,Dog",
        "file,onset,offset,duration,label\na.wav,1.5,2,60,Dog",
        "start,end,label,Notes,low_freq,High (Hz),confidence,annotator\n1.5,2,Dog,wrong?,200,900,1,AB",
        f"{DCASE},correct,rejected,verified by\na.wav,1.5,2,Dog,yes,,AB\na.wav,,,,,,",
        f"{DCASE},site,weather\na.wav,1.5,2,Dog,north,rain",
        f'{DCASE}\na.wav,1.5,2,"[""Dog""]"',
        f"{RAVEN}\tCall Type\tNotes\n{SELECTION}\tDog\tfar off",
        f"{RAVEN}\tSpecies Code\tChecked\n{SELECTION}\tDog\tyes",
        f"{RAVEN}\tSpecies\tIndividual\n{SELECTION}\tDog\tRex",
    ],
)
def test_what_needs_no_layout(read, text):
    assert events(read, text) == DOG


@pytest.mark.parametrize(
    "text",
    [
        "Aufnahme,start,end,label\na.wav,1.5,2,Dog",
        "site,start,end,label\na,1.5,2,Dog",
        "segment_id,start,end,label\na,1.5,2,Dog",
        ",start,end,label\na.wav,1.5,2,Dog",
        "Datei;Beginn;Ende;Art\na.wav;1,5;2;Dog",
        "file,from,to,label\na.wav,1.5,2,Dog",
        "file,start,length,label\na.wav,1.5,0.5,Dog",
        "take,from,length,Call Type\na,1.5,0.5,Dog",
        "audio_filepath,offset,duration,label\na.wav,1.5,0.5,Dog",
        "file,start,end,what's that\na.wav,1.5,2,Dog",
        "file,start,end,label,class\na.wav,1.5,2,Dog,3",
        "file,start,end,label\na.wav,0:01.5,00:00:02,Dog",
        "1.5,0.5,Dog",
        "0:01.5\t0:02\tDog",
        "Dog,1.5,2",
        "a.wav,Dog,1.5,2",
        f"{RAVEN}\tAnimal\tBehaviour\n{SELECTION}\tDog\tbark",
        f"{RAVEN}\tNotes\n{SELECTION}\tDog",
        f"{DCASE},correct\na.wav,1.5,2,Dog,yes\na.wav,7,8,Dog,no",
        f"{DCASE},isValid\na.wav,1.5,2,Dog,1.0\na.wav,7,8,Dog,0.0",
        f"{DCASE},Verified\na.wav,1.5,2,Dog,x\na.wav,7,8,Dog,",
        f"{DCASE},exclude\na.wav,1.5,2,Dog,\na.wav,7,8,Dog,TRUE",
        f"{DCASE},outcome\na.wav,1.5,2,Dog,TP\na.wav,7,8,Dog,FP",
        f"{DCASE},richtig\na.wav,1.5,2,Dog,ja\na.wav,7,8,Dog,nein",
        f"{DCASE},present\na.wav,1.5,2,Dog,PRESENT\na.wav,7,8,Dog,NOT_PRESENT",
        "take,start,end,label,ok\na,1.5,0.5,Dog,y\na,7,8,Dog,n",
    ],
)
def test_a_refusal_suggests_the_layout_that_reads_the_file(read, text):
    with pytest.raises(UserError, match=r"a.txt, row \d"):
        read(text)
    layout = ""
    for _ in range(4):
        try:
            assert events(read, text, layout) == DOG
            return
        except UserError as error:
            layout = re.search(r"""pass layout=(['"])(.*?)\1""", str(error))[2]
    pytest.fail(f"{layout} does not read it")


@pytest.mark.parametrize(
    "text, layout",
    [
        ("1.5\t2\t", "default_label=Dog"),
        ("start,end\n1500,2000", "unit=ms default_label=Dog"),
        ("1.5\t2\t0.93", "event_label=none, default_label=Dog"),
        ("start_sample,end_sample,label\n12000,16000,Dog", "unit=samples@8000"),
        ("7,1.5,2,Dog", "filename=none, onset=2, offset=3, event_label=4"),
        ("id,start,end,label\n7,1.5,2,Dog", "filename=none"),
        (
            "t (min),len,who\n0.025,0.0083333333333,Dog",
            "onset=1;duration=len;unit=min;event_label=WHO",
        ),
        ("1.5\t2\tDog\t0.9\n3\t4\tCat\t0.2", "keep=4>=0.5"),
        (f"{DCASE},correct\na.wav,1.5,2,Dog,no", "keep=all"),
        (f"{DCASE},split\na.wav,1.5,2,Dog,train\nb.wav,1,2,Dog,test", "keep=split:train"),
    ],
)
def test_a_layout_reads_what_only_its_user_knows(read, text, layout):
    assert events(read, text, layout) == DOG


@pytest.mark.parametrize(
    "text, layout, cause",
    [
        ("1.5\t2\t", "", "row 1: the class is empty.*default_label=NAME"),
        ("1.5\t2\t0.93", "", "row 1: the class '0.93' looks like a measurement"),
        ("1.5\t2\t4300", "", "looks like a measurement"),
        ("file,label\na.wav,0.25", "", "looks like a measurement"),
        (f"{RAVEN}\tPeak\n{SELECTION}\t431.5", "", "the class is empty"),
        ('file,label\na.wav,"{""kind"": ""Dog""}"', "", "row 2: .* a piece of JSON"),
        (f"{DCASE}\nNA,1,2,Dog", "", "row 2: the file name is NA"),
        ("start;end;label\n1,500;2,000;Dog", "unit=ms", "may mark thousands"),
        ("start,end,label\n1,2,Dog", "onset=begin", "names the column 'begin'"),
        ("1,2,Dog", "onset=1, offset=1", "one column two roles"),
        (f"{DCASE}\na.wav,1,2,Dog\nTotal,1,2,", "", "row 3: is a row of totals"),
        ("1,2,Dog\n3,4,Dog.", "", "row 2: the class 'Dog.' is spelled 'Dog'"),
        ("1,2,Dog", "units=ms", "Did you mean 'unit'"),
        ("1,2,Dog", "unit=samples", "as in samples@44100"),
        ("1,2,Dog", "offset=2, duration=2", "both an offset and a duration"),
        ("1,2,Dog", "keep=Dog", "keep=COLUMN:VALUE"),
        ("1,2,Dog", "keep=3:Dgo", "keeps no row"),
    ],
)
def test_what_is_refused(read, text, layout, cause):
    with pytest.raises(UserError, match=cause):
        read(text, layout)


@pytest.mark.parametrize("name", ["0", "8", "a", "na", "no", "/m/01d3sd", "[laughter]", "22kHz"])
def test_unusual_classes_are_classes(read, name):
    assert read(f"1\t2\t{name}").classes == read(f"file,label\na.wav,{name}").classes == [name]
    assert read("1\t2\t1.1", "event_label=3").classes == ["1.1"]


@pytest.mark.parametrize("blank", ["NA", "NaN", "null", "None", "#N/A", "-", "?", "[]", ""])
def test_a_placeholder_is_no_tag_and_between_times_an_unnamed_event(read, blank):
    weak = read(f"file,labels\na.wav,Dog\nb.wav,{blank}")
    assert weak.filenames == ["a.wav", "b.wav"] and weak.tags.values.tolist() == [["a.wav", "Dog"]]
    strong = read(f"1\t2\tDog\n5\t6.5\t{blank}")
    assert strong.classes == ["Dog"] and strong.ignored.values.tolist() == [["a", 5, 6.5]]
    assert read(f"1\t2\tDog\n5\t6.5\t{blank}", "default_label=Cat").classes == ["Cat", "Dog"]


@pytest.mark.parametrize(
    "tags", ["['Dog', 'Cat']", '["Dog","Cat"]', 'c("Dog", "Cat")', "['Dog' 'Cat']"]
)
def test_tags_as_programs_print_a_list(read, tags):
    quoted = tags.replace('"', '""')
    assert read(f'file,labels\na.wav,"{quoted}"').classes == ["Cat", "Dog"]


def test_a_recording_whose_rows_are_all_rejected_has_no_events(read):
    labels = read(f"{DCASE},correct\na.wav,1.5,2,Dog,yes\nb.wav,1,2,Cat,no", "keep=correct:yes")
    assert labels.filenames == ["a.wav", "b.wav"] and labels.classes == ["Dog"]


def test_audiosets_segments_are_tags(read):
    text = "# Segments csv\n# num_ytids=1, num_segs=1\n# YTID, start_seconds, end_seconds, positive_labels\n"
    labels = read(text + '--abc, 30.000, 40.000, "/m/09x0r,/t/dd00088"\n')
    assert (labels.kind, labels.filenames) == ("weak", ["--abc"])
    assert labels.classes == ["/m/09x0r", "/t/dd00088"]


BIRDNET = f"{RAVEN}\tCommon Name\tSpecies Code\tConfidence\tBegin Path\tFile Offset (s)\n"


@pytest.mark.parametrize(
    "ending, text",
    [
        ("results.txt", "1.5\t2.0\tDog\t0.81"),
        ("selection.table.txt", f"{BIRDNET}{SELECTION}\tDog\tdog1\t0.81\t/x/a.wav\t1.5"),
        (
            "results.csv",
            "Start (s),End (s),Scientific name,Common name,Confidence\n1.5,2,Canis,Dog,0.81",
        ),
        (
            "results.r.csv",
            "filepath,start,end,common_name,confidence,lat\n/x/a.wav,1.5,2,Dog,0.81,-1",
        ),
        (
            "results.kaleidoscope.csv",
            "INDIR,FOLDER,IN FILE,OFFSET,DURATION,common_name,confidence\n/,x,a.wav,1.5,0.5,Dog,0.81",
        ),
    ],
)
def test_birdnets_results(read, tmp_path, ending, text):
    reference = read(text, name=f"a.BirdNET.{ending}", filenames=["a.wav"])
    estimate = read_estimates(tmp_path / f"a.BirdNET.{ending}", reference)
    assert reference.events.values.tolist() == DOG and estimate["confidence"].tolist() == [0.81]


def test_a_folder_of_birdnets_results(tmp_path):
    dog = f"{SELECTION}\tDog\tdog1\t0.81\t/x/a.wav\t1.5\n"
    quiet = f"{SELECTION}\tnocall\tnocall\t1.0\t/x/quiet.wav\t0\n"
    for name, text in {
        "a.BirdNET.selection.table.txt": BIRDNET + dog,
        "quiet.BirdNET.selection.table.txt": BIRDNET + quiet,
        "BirdNET_SelectionTable.txt": BIRDNET + dog + quiet,
        "BirdNET_analysis_params.csv": "Segment length,Sample rate\n3.0,48000\n",
        "recorder.json": '{"battery": 4.1}',
    }.items():
        (tmp_path / name).write_text(text)
    labels = read_labels(tmp_path)
    assert labels.filenames == ["a.wav", "quiet.wav"] and labels.events.values.tolist() == DOG


@pytest.fixture
def evaluate(tmp_path, capsys):
    def evaluate(reference, estimate, *options):
        paths = [tmp_path / side / "events.csv" for side in ("truth", "system")]
        for path, text in zip(paths, (reference, estimate), strict=True):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        status = main(["evaluate", *map(str, paths), "--json", *options])
        out, err = capsys.readouterr()
        return (None if status else json.loads(out)["event_f1"]), err

    return evaluate


@pytest.mark.parametrize("heading, layout", [("recording_id", ""), ("night", "filename=night")])
def test_detections_in_the_wrong_recording_score_nothing(evaluate, heading, layout):
    tables = [f"{heading},start,end,label\n{a},1,2,Dog\n{b},5,6,Dog\n" for a, b in ("12", "21")]
    assert evaluate(*tables, "--layout", layout) == (0, "")
    assert evaluate(*tables)[0] == (None if layout else 0)


def test_each_side_of_an_evaluation_has_its_own_layout(evaluate):
    tables = "file,start,end,Call Type\na.wav,1500,2000,Dog", "a.wav,1.5,0.5,Dog"
    options = ["--reference-layout", "unit=ms"]
    for _ in tables:
        options += shlex.split(re.search(r"pass (.*?)\.(\s|$)", evaluate(*tables, *options)[1])[1])
    assert options[3::2] == ["unit=ms, event_label=Call Type", "duration=3"]
    assert evaluate(*tables, *options) == (1, "")


def test_an_evaluation_says_what_falls_on_unnamed_events(evaluate):
    f1, note = evaluate("1\t2\tDog\n5\t6\t\n", "1\t2\tDog\n5\t6\tDog\n")
    assert f1 == pytest.approx(2 / 3) and "overlap them (1) may count as false alarms" in note
