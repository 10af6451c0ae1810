"""A recording is read whole, or it is named with the reason."""

import io
import os
import shutil
import subprocess

import numpy as np
import pytest
import soundfile as sf

from sed_nb.core.user_error import UserError
from sed_nb.data.audio import find_audio, open_audio, read_audio, to_mono
from sed_nb.data.audio.probe import probe

RATE, SECONDS = 16000, 4
TIME = np.arange(RATE * SECONDS) / RATE
NOISE = np.random.default_rng(0).uniform(-0.2, 0.2, (3, len(TIME))).astype(np.float32)
SOUND = (0.3 * np.sin(2 * np.pi * 440 * TIME) + NOISE[0] * (TIME < 1)).astype(np.float32)
PCM = ["WAV", "WAVEX", "RF64", "W64", "AIFF", "CAF", "AU"]
BY_FFMPEG = [
    "m4a",
    "m4a -c:a alac",
    "m4a -movflags faststart",
    "3gp -c:a aac",
    "wma",
    "webm",
    "oga",
]


def encoded(format, sound=SOUND, rate=RATE, **options):
    sf.write(file := io.BytesIO(), sound, rate, format=format, **options)
    return file.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(content, name="recording"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


@pytest.fixture
def converted(tmp_path):
    """The sound as the program ffmpeg writes it to a file or, for `-f FORMAT`, to a pipe."""
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")

    def convert(how, sound=SOUND):
        suffix, *options = how.split()
        target = "-" if "-f" in options else tmp_path / f"converted.{suffix}"
        command = ["ffmpeg", "-v", "error", "-y", "-i", "-", *options, target]
        piped = subprocess.run(
            command, input=encoded("WAV", sound), capture_output=True, check=True
        )
        return piped.stdout or target.read_bytes()

    return convert


def assert_whole(path, copies=1):
    """The tone lasts to the end, and every way to ask agrees on the samples and their number."""
    with open_audio(path) as file:
        rate, frames = file.samplerate, file.frames
    whole = read_audio(path, rate)
    assert len(whole) / rate == pytest.approx(copies * SECONDS, abs=0.13 * copies)
    assert frames == len(whole) == round(probe(path).duration * rate)
    end = whole[-rate : -rate // 2]
    assert np.abs(np.fft.rfft(end)).argmax() == 220 and end.std() == pytest.approx(0.21, abs=0.03)
    start = copies * SECONDS - 1.5
    excerpt = whole[round(start * rate) :][:rate]
    assert np.abs(read_audio(path, rate, start, 1) - excerpt).max() < 1e-4


def assert_refused(path, reason="damaged|cut short"):
    with pytest.raises(UserError, match=f"{path.name}: .*({reason})"):
        read_audio(path, RATE)
    assert probe(path).error and not probe(path).duration


@pytest.mark.parametrize("format", [*PCM, "FLAC", "OGG", "MP3"])
def test_healthy_stereo_is_the_mean_of_what_soundfile_reads(saved, format):
    path = saved(encoded(format, np.c_[SOUND, 0.5 * SOUND + NOISE[1]]), "a.m4a")
    with sf.SoundFile(path) as file:
        expected = sum(file.read(dtype="float32").T) / 2
    assert read_audio(path, RATE).tobytes() == expected.tobytes()


@pytest.mark.parametrize("how", BY_FFMPEG)
def test_other_formats_are_read_under_any_name_joined_and_never_in_part(saved, converted, how):
    content = converted(how)
    for name in ["a", "a.MP3", "b.wav"]:
        assert_whole(saved(content, name))
    assert_whole(saved(content * 2), copies=2)
    assert_refused(saved(content[: len(content) * 2 // 3]))


@pytest.mark.parametrize(
    "how",
    [
        "mp3 -q:a 4 -f mp3",
        "mp3 -f mp3",
        "aac -f adts",
        "wav -f wav",
        "aiff -f aiff",
        "flac -f flac",
    ],
)
def test_a_file_that_was_written_to_a_pipe_is_read_whole(saved, converted, how):
    assert_whole(saved(converted(how)))


@pytest.mark.parametrize("format", [*PCM, "OGG", "MP3"])
def test_joined_files_are_read_whole_at_any_rates(saved, format):
    faster = 0.3 * np.sin(2 * np.pi * 440 * np.arange(44100 * SECONDS) / 44100)
    second = encoded(format, np.c_[faster, faster], 44100)
    assert_whole(saved(encoded(format) * 2 + second), copies=3)


def test_tags_between_joined_mp3s_are_not_damage(saved, converted):
    picture = b"ID3\3\0\0\0\1\0\0" + b"\xff\xfb\x90\0" * 4096
    tagged = picture + converted("mp3 -q:a 4 -f mp3") + b"TAG" + bytes(125)
    assert_whole(saved(tagged + encoded("MP3") + tagged), copies=3)


def test_a_far_excerpt_of_a_file_that_cannot_seek_is_that_of_the_whole(saved, converted):
    assert_whole(saved(converted("m4a") * 9), copies=9)


@pytest.mark.parametrize("size", [0, 1000, 64000, 0x7FFFFFFF, 0xFFFFFFFF])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize(
    ("format", "name", "order"), [("WAV", b"data", "little"), ("AIFF", b"SSND", "big")]
)
def test_a_wrong_length_in_the_header_loses_nothing(saved, format, name, order, subtype, size):
    content = encoded(format, np.c_[SOUND, SOUND], subtype=subtype)
    at = content.index(name) + 4
    path = saved(content[:at] + size.to_bytes(4, order) + content[at + 4 :])
    assert np.array_equal(read_audio(path, RATE), read_audio(saved(content, "whole"), RATE))
    assert_whole(path)


@pytest.mark.parametrize(
    "tail",
    [
        b"guan\xe8\3\0\0" + b"x" * 1000,
        b"LIST\0\0\1\0" + b"x" * 999,
        bytes(5000),
        b"TAG" + b"x" * 125,
    ],
)
def test_what_follows_the_samples_is_not_sound(saved, tail):
    assert len(read_audio(saved(encoded("WAV") + tail), RATE)) == len(SOUND)


@pytest.mark.parametrize("format", [*PCM, "FLAC", "OGG", "MP3"])
def test_a_file_that_is_cut_short_is_refused(saved, format):
    content = encoded(format)
    assert_refused(saved(content[: len(content) * 2 // 3]))


@pytest.mark.parametrize("how", ["flac", "ogg", "opus", "mp3", "mp3 -f mp3", "m4a", "aac", "webm"])
def test_a_hole_in_the_middle_is_refused(saved, converted, how):
    content = bytearray(converted(how, SOUND + NOISE[1]))
    content[len(content) // 2 : len(content) // 2 + 2000] = bytes(2000)
    assert_refused(saved(content))


def test_a_playlist_is_not_followed(saved):
    target = saved(encoded("MP3"), "a.mp3")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{target}\n#EXT-X-ENDLIST\n"
    for text in [playlist, "ffconcat version 1.0\nfile a.mp3\n"]:
        assert_refused(saved(text.encode(), "list.m4a"), "cannot be read as audio")


@pytest.mark.parametrize(
    "gains", [(1, -1), (1, -0.7), (1, -1, 1, -1), (1, 1, -1), (0, 1, -1), (1, -1, -1, -1, 0, 1)]
)
def test_opposite_channels_do_not_cancel(saved, gains):
    channels = np.outer(SOUND, gains) + 0.01 * NOISE[1:2].T + 0.1
    expected = SOUND * np.abs(gains).mean()
    path = saved(encoded("WAV", channels, subtype="FLOAT"))
    for found in [read_audio(path, RATE), to_mono(channels), to_mono(channels.T)]:
        assert np.abs(found - found.mean() - expected).max() < 0.01


def test_a_phase_that_changes_makes_no_click_and_excerpts_agree(saved):
    tone = np.tile(0.3 * np.sin(2 * np.pi * 50 * TIME), 20)[:-1234]  # longer than a block
    sign = np.cos(np.arange(len(tone)) / RATE / 3).clip(-0.1, 0.1) * 10
    path = saved(encoded("WAV", channels := np.float32([tone, sign * tone]).T, subtype="FLOAT"))
    whole = read_audio(path, RATE)
    assert np.array_equal(whole, to_mono(channels)) and whole.std() > 0.9 * tone.std()
    assert np.abs(np.diff(whole)).max() < 1.5 * np.abs(np.diff(tone)).max()
    for first in range(0, len(tone), 7001):
        excerpt = read_audio(path, RATE, first / RATE, 0.5)
        assert np.array_equal(excerpt, whole[first : first + RATE // 2])


@pytest.mark.parametrize("format", ["FLAC", "OGG", "MP3"])
@pytest.mark.parametrize("rate", [16000, 48000])
def test_excerpts_of_compressed_opposite_channels_agree_with_the_whole(saved, format, rate):
    # At a lower quality, Vorbis itself puts the high frequencies in phase.
    path = saved(encoded(format, np.c_[SOUND, -SOUND], rate, compression_level=0))
    whole = read_audio(path, rate)
    assert whole.std() > 0.9 * SOUND.std()
    for first in [1, 16384, 20000, 49000, 63000, 70000, 200000]:
        excerpt = read_audio(path, rate, first / rate, 4000 / rate)
        np.testing.assert_allclose(excerpt, whole[first : first + 4000], atol=1e-4)


@pytest.mark.parametrize("delay", [1, 18, 55])
def test_spaced_microphones_are_ordinary_stereo(delay):
    left = SOUND + 0.05 * NOISE[1]
    right = np.roll(left, delay) + 0.01 * NOISE[2]
    assert np.array_equal(to_mono([left, right]), (left + right) / 2)


def test_a_folder_gives_its_recordings_once_and_nothing_else(tmp_path, monkeypatch):
    card, other = tmp_path / "card", tmp_path / "other"
    for folder in [card / "may", card / "locked", other]:
        folder.mkdir(parents=True)
    for path in [
        card / "REC01",
        card / "may/a.M4A",
        card / "b.dat",
        other / "c.wav",
        tmp_path / "x.wav",
    ]:
        path.write_bytes(encoded("WAV"))
    (card / "labels.txt").write_text("0\t1\tDog\n" * 999, "utf-16")
    (card / "photo.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    (card / "photo.webp").write_bytes(b"RIFF\0\0\0\0WEBP" + bytes(99))
    links = {"june": other, "latest": "may", "up": "..", "may/loop": card, "me": "me"}
    for name, target in (links | {"gone.wav": "x", "disk": "x", "gone.txt": "x"}).items():
        (card / name).symlink_to(target)

    def scandir(path, real=os.scandir):
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return real(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        found = find_audio(card)
    faults = ["disk", "gone.wav", "locked", "me"]
    assert found == sorted(["REC01", "b.dat", "june/c.wav", "may/a.M4A", *faults])
    assert [name for name in found if probe(card / name).error] == faults
    assert_refused(card / "gone.wav", "broken link to x")
