"""Detection over many files keeps its work, and never passes part of it for the whole."""

import errno
import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import soundfile as sf

from sed_nb.cli.main import main
from sed_nb.data.export import outputs
from sed_nb.data.sources import separated

FORMATS = ["tsv", "csv", "audacity", "raven"]


@pytest.fixture(autouse=True)
def recordings(demo, tiny_run, tmp_path, monkeypatch):
    """Forty short recordings and a copy of the run, in the working folder."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run.folder, "run")
    Path("audio/may").mkdir(parents=True)
    clips = sorted(demo.glob("audio/validation/*.wav"))
    for i in range(40):
        sound = sf.read(clips[i % len(clips)], 48000, start=1000 * i)[0]
        sf.write(f"audio/may/é{i:02}.wav", sound, 16000)


@pytest.fixture
def detect(capsys, monkeypatch):
    """Run the command, with Ctrl-C at the recording `stop`. Gives its output and what it read."""

    def call(*words, status=0, stop=None):
        read, stream = [], separated.stream_audio

        def counted(path, rate):
            if len(read) == stop:
                raise KeyboardInterrupt
            read.append(path.stem)
            return stream(path, rate)

        with monkeypatch.context() as patch:
            patch.setattr(separated, "stream_audio", counted)
            assert main(["detect", "run", "audio", *words]) == (130 if stop else status)
        return capsys.readouterr(), read

    return call


def contents(path):
    files = sorted(Path(path).rglob("*")) or [Path(path)]
    return {file.relative_to(path): file.read_bytes() for file in files if file.is_file()}


@pytest.mark.parametrize("format", FORMATS)
def test_the_same_command_continues_to_the_same_output(detect, capsys, format):
    detect("--format", format, "--output", "whole")
    command = "--format", format, "--output", "new/out"
    assert "Unfinished, after 16 of 40" in detect(*command, stop=20)[0].err
    assert len(list(Path("new").rglob("*.txt"))) == (16 if format in FORMATS[2:] else 0)
    for part in ["new", "new/out", *map(str, Path("new").rglob("*.unfinished"))]:
        for words in (["evaluate", "whole", part], ["data", "add", "mine", "audio", part]):
            assert main(words) == 2 and "unfinished" in capsys.readouterr().err
    assert len(detect(*command)[1]) == 24
    assert contents("new/out") == contents("whole") and b"." in b"".join(contents("whole").values())
    assert [path.name for path in Path("new").iterdir()] == ["out"]


def test_standard_output_is_whole_or_empty_and_continues(detect, capsys):
    whole = detect()[0].out
    assert detect(stop=35)[0].out == ""
    printed, read = detect()
    assert printed.out == whole and len(read) == 8
    Path("whole.tsv").write_text(whole)
    Path("stopped.tsv").touch()
    assert main(["evaluate", "whole.tsv", "stopped.tsv"]) == 2


def test_a_killed_command_continues(detect, python):
    code = """import os, signal, sys
from sed_nb.cli.main import main
from sed_nb.data.export import outputs
write = outputs.write_bytes
outputs.write_bytes = lambda p, c: os.kill(os.getpid(), 9) if "20" in p.name else write(p, c)
main(sys.argv[1:])"""
    command = "--format", "raven", "--output"
    killed = subprocess.run([python, "-c", code, "detect", "run", "audio", *command, "out"])
    assert killed.returncode == -signal.SIGKILL
    assert "20 of 40 recordings are done" in detect(*command, "out")[0].err
    detect(*command, "whole")
    assert contents("out") == contents("whole")


@pytest.mark.parametrize("format", ["csv", "audacity"])
def test_a_full_disk_loses_nothing(detect, monkeypatch, format):
    def write(path, content, real=outputs.write_bytes):
        if path.name in ("out", "é35.txt"):
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        real(path, content)

    command = "--format", format, "--output"
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_bytes", write)
        assert "No space left" in detect(*command, "out", status=2)[0].err
    [journal] = Path().rglob("*.unfinished")
    journal.write_bytes(journal.read_bytes()[:-9])
    assert len(detect(*command, "out")[1]) == 8
    detect(*command, "whole")
    assert contents("out") == contents("whole")


@pytest.mark.parametrize("format", ["csv", "raven"])
def test_another_decoder_and_other_recordings_are_not_mixed_in(detect, format):
    command = "--format", format, "--output"
    detect(*command, "out", stop=35)
    decoder = Path("run/decoder.json")
    content = json.loads(decoder.read_text())
    decoder.write_text(json.dumps(content | {"passes": 3 - content["passes"]}))
    assert "another detector" in detect(*command, "out", status=2)[0].err
    detect(*command, "out", "--overwrite", stop=20)
    shutil.copy("audio/may/é30.wav", "audio/may/é01.wav")
    Path("audio/may/é02.wav").unlink()
    Path("audio/may/é03.wav").write_text("not audio")
    assert "é03.wav" in detect(*command, "out", "--overwrite", status=1)[0].err
    detect(*command, "whole", status=1)
    assert contents("out") == contents("whole")


def test_a_track_that_was_corrected_meanwhile_is_not_replaced(detect):
    command = "--format", "audacity", "--output", "out"
    detect(*command, stop=20)
    Path("out/may/é00.txt").write_text("0\t1\tMine\n")
    assert "é00.txt: exists" in detect(*command, status=2)[0].err
    assert "Mine" in Path("out/may/é00.txt").read_text()


@pytest.mark.parametrize(
    ("format", "output"),
    [
        ("tsv", "file/a.tsv"),
        ("tsv", "audio"),
        ("raven", "file"),
        ("raven", "file/a"),
        ("raven", "."),
    ],
)
def test_an_output_that_cannot_be_written_is_found_before_any_work(detect, format, output):
    Path("file").touch()
    Path("may").touch()
    printed, read = detect("--format", format, "--output", output, "--overwrite", status=2)
    assert not read and ("file" in printed.err or "may" in printed.err)
