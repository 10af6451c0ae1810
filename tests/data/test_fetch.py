"""Fetching, from a loopback server that stands in for both Zenodo and YouTube."""

import io
import json
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile as sf
from filelock import FileLock
from helpers.hosts import publish_video, serving, tarred, zipped
from scipy.signal import correlate

from sed_nb.cli.main import main
from sed_nb.core.user_error import UserError
from sed_nb.data import fetch
from sed_nb.data.audit import check
from sed_nb.data.fetch import youtube
from sed_nb.data.fetch.archives import Remote, download, unpack
from sed_nb.data.fetch.youtube import VideoExcerpt, YouTubeClient, failure_outcome
from sed_nb.data.manifest import find_dataset

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
STRONG = "filename\tonset\toffset\tevent_label\n"
NOISE = np.random.default_rng(0).bytes(400_000)
fetch_dataset = partial(fetch.fetch_dataset, pause=0)
fetch_clip = partial(youtube.fetch_clip, client=YouTubeClient(pause=0))


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Every test is in an empty project, with both hosts replaced by this server."""
    monkeypatch.chdir(tmp_path)
    with serving() as server:
        yield server


def wav(seed, seconds=1.0, rate=8000):
    file = io.BytesIO()
    noise = np.random.default_rng(seed).uniform(-0.3, 0.3, round(seconds * rate))
    sf.write(file, noise, rate, format="WAV")
    return file.getvalue()


def clip_name(word):
    return f"Y{word:_<11}_1.000_3.000.wav"


def publish_desed(server, metadata=None):
    """A DESED of one clip to a split, and one more weak clip."""
    metadata = metadata or {
        "validation/validation.tsv": f"{STRONG}{clip_name('val')}\t0\t1\tDog\n".encode(),
        "train/weak.tsv": (
            f"filename\tevent_labels\n{clip_name('-weak')}\tDog\n{clip_name('other')}\tDog\n"
        ).encode(),
        "train/unlabel_in_domain.tsv": f"filename\n{clip_name('unl')}\n".encode(),
    }
    labels, synthetic = f"{STRONG}0.wav\t0\t1\tDog\n".encode(), {}
    for seed, part in enumerate(["train", "validation"]):
        place = f"{part}/synthetic21_{part}/soundscapes"
        synthetic[f"dcase_synth/audio/{place}/0.wav"] = wav(seed)
        synthetic[f"dcase_synth/metadata/{place}.tsv"] = labels
    public = {"audio/eval/public/0.wav": wav(2), "metadata/eval/public.tsv": labels}
    server.files |= {
        "audioset_metadata.tar.gz": tarred({f"metadata/{n}": c for n, c in metadata.items()}),
        "audioset_strong.tsv": f"{STRONG}{clip_name('strong')}\t0\t1\tDog\n".encode(),
        "dcase_synth.zip": zipped(synthetic),
        "DESED_public_eval.tar.gz": tarred(public | {"license_public_eval.tsv": b"terms"}),
        "DESED_synth_soundbank.tar.gz": tarred(
            {"./synthetic/audio/train/soundbank/foreground/Dog/a.wav": wav(3)}
        ),
    }


@pytest.fixture
def videos(monkeypatch):
    """Stands in for `fetch_clip`. Set a video's error message in `.errors`; see `.asked`."""

    def fake(clip, client):
        fake.asked.append(clip.video)
        if message := fake.errors.get(clip.video, fake.errors.get("*")):
            return failure_outcome(message), message
        clip.path.parent.mkdir(parents=True, exist_ok=True)
        clip.path.write_bytes(wav(list(clip.video.encode())))
        return "saved", ""

    fake.asked, fake.errors = [], {}
    monkeypatch.setattr(youtube, "fetch_clip", fake)
    monkeypatch.setattr(fetch, "require_tools", lambda: None)
    return fake


def listed(name):
    return pd.read_csv(Path("data/desed", name), sep="\t")["filename"].tolist()


@needs_ffmpeg
def test_a_fetched_desed_is_found_and_checked(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(fetch, "require_tools", lambda: None)  # this server needs no JavaScript
    cookie = "127.0.0.1\tFALSE\t/\tFALSE\t0\tSID\tmine"
    Path("cookies.txt").write_text(f"# Netscape HTTP Cookie File\n{cookie}\n")
    publish_desed(server)
    for seed, word in enumerate(["val", "-weak", "unl", "strong"], 10):
        publish_video(server, word, wav(seed, 5), 5)
    server.files["other______"] = (404, "Video unavailable")

    options = ["--yes", "--real-strong", "--pause", "0", "--cookies", "cookies.txt"]
    assert main(["data", "fetch", "desed", *options]) == 0

    folder = tmp_path / "data/desed"
    assert "SID=mine" in [headers["Cookie"] for headers in server.requests]
    assert capsys.readouterr().err.count("yt-dlp: Falling back on generic") == 1
    assert listed(fetch.GONE) == [clip_name("other")] and listed(fetch.FAILED) == []
    result = check(find_dataset("desed"))
    assert result.ok and not result.dataset.absent
    names = ["synthetic", "weak", "unlabelled", "tuning", "validation", "public"]
    assert result.table()["used"].to_dict() == dict.fromkeys(names, 1)
    assert result.splits[1].missing == [clip_name("other")]
    assert (folder / "audio/train/strong_label_real" / clip_name("strong")).exists()
    assert (folder / "audio/train/soundbank/foreground/Dog/a.wav").exists()
    assert (folder / "about/DESED_public_eval/license_public_eval.tsv").read_bytes() == b"terms"
    assert {path.suffix for path in (folder / fetch.WORK).iterdir()} <= {".receipt", ""}

    server.gets.clear()
    assert fetch_dataset("desed", confirm=pytest.fail) == folder and not server.gets


def test_the_real_label_files(server, videos, shared):
    files = ["validation/validation.tsv", "train/weak.tsv", "train/unlabel_in_domain.tsv"]
    publish_desed(server, {name: (shared / "desed-metadata" / name).read_bytes() for name in files})
    tables = [pd.read_csv(shared / "desed-metadata" / name, sep="\t") for name in files]
    names = [table["filename"].unique() for table in tables]
    videos.errors = {"*": "HTTP Error 429: Too Many Requests", names[0][0][1:12]: "Private video"}
    with pytest.raises(UserError, match="limiting requests"):
        fetch_dataset("desed")

    assert listed(fetch.GONE) == [] and listed(fetch.FAILED) == list(names[0][:2])
    assert [len(own) for own in names] == [clip_set.clips for clip_set in fetch.CLIP_SETS]
    clips, _ = fetch._named_clips(Path("data/desed"), fetch.CLIP_SETS)
    spelled = [f"Y{clip.video}_{clip.start:.3f}_{clip.end:.3f}.wav" for clip in clips]
    assert spelled == list(np.concatenate(names))


def test_the_size_comes_first_and_declining_writes_nothing(server, videos, tmp_path, capsys):
    publish_desed(server)
    server.files["dcase_synth.zip"] = NOISE
    statements = []

    def decline(statement):
        statements.append(statement)
        assert statement in capsys.readouterr().err
        return False

    assert fetch.fetch_dataset("desed", confirm=decline) is None
    assert "57.2 h" in statements[0] and "audioset_strong" not in statements[0]
    assert "400kB  dcase_synth.zip" in statements[0] and "15.1GB  17,158 clips" in statements[0]
    assert not server.gets and not videos.asked and not list(tmp_path.iterdir())


def test_failures_are_tried_again_and_gone_clips_are_not(server, videos):
    publish_desed(server)
    videos.errors = {"val________": "Connection reset by peer", "other______": "Video unavailable"}
    with pytest.raises(UserError, match="1 clip failed"):
        fetch_dataset("desed")
    assert listed(fetch.GONE) == [clip_name("other")] and listed(fetch.FAILED) == [clip_name("val")]

    videos.errors, videos.asked = {}, []
    folder = fetch_dataset("desed")
    assert videos.asked == ["val________"] and listed(fetch.FAILED) == []

    (folder / fetch.GONE).unlink()
    fetch_dataset("desed")
    assert videos.asked[1:] == ["other______"] and listed(fetch.GONE) == []


def test_a_run_of_failures_stops_but_cannot_block_the_rest(server, videos, monkeypatch):
    monkeypatch.setattr(youtube, "MAX_FAILURES", 2)
    publish_desed(server)
    videos.errors = {"*": "Network is unreachable"}
    with pytest.raises(UserError, match="2 clips failed in a row"):
        fetch_dataset("desed")
    assert listed(fetch.GONE) == []

    videos.errors = dict.fromkeys(["val________", "-weak______"], "Some new error")
    with pytest.raises(UserError):
        fetch_dataset("desed")
    assert len(list(Path("data/desed/audio").rglob("Y*.wav"))) == 2


@pytest.mark.parametrize("run", [2, 20])  # shorter and longer than what is left to fetch
def test_clips_are_gone_only_if_youtube_serves_others(server, videos, monkeypatch, run):
    monkeypatch.setattr(youtube, "MAX_FAILURES", run)
    publish_desed(server)
    videos.errors = {"*": "Video unavailable"}
    with pytest.raises(UserError, match="serves no video, so none is listed as gone"):
        fetch_dataset("desed")
    assert listed(fetch.GONE) == [] and len(videos.asked) == min(run, 4)

    have = Path("data/desed/audio/validation/validation", clip_name("val"))
    have.parent.mkdir(parents=True, exist_ok=True)
    have.write_bytes(b"from an earlier fetch")
    with pytest.raises(UserError, match="serves no video"):
        fetch_dataset("desed")
    assert listed(fetch.GONE) == []

    videos.errors["val________"] = ""
    fetch_dataset("desed")
    assert len(listed(fetch.GONE)) == 3 and listed(fetch.FAILED) == []
    assert have.read_bytes() == b"from an earlier fetch"


def test_a_bot_check_asks_for_cookies_and_bad_ones_are_refused_first(server, videos):
    publish_desed(server)
    Path("cookies.json").write_text('[{"name": "SID"}]')
    for file, cause in [("cookies.json", "not JSON"), ("lost.txt", "No such file")]:
        with pytest.raises(UserError, match=f"{file}: cannot be read as cookies.*{cause}"):
            fetch_dataset("desed", cookies=file)
    assert not server.requests
    videos.errors = {"*": "Sign in to confirm you’re not a bot"}
    with pytest.raises(UserError, match="--cookies FILE"):
        fetch_dataset("desed")


def test_one_lost_file_stops_no_other_and_edits_are_kept(server, videos, tmp_path):
    publish_desed(server)
    bank, folder = server.files.pop("DESED_synth_soundbank.tar.gz"), tmp_path / "other disk"
    with pytest.raises(UserError, match="4307908: does not give the size and MD5 of DESED_synth"):
        fetch_dataset("desed", folder)
    assert check(find_dataset(folder)).ok

    server.files["DESED_synth_soundbank.tar.gz"], server.gets = bank, []
    (folder / "audio/eval/public/0.wav").unlink()
    (folder / "metadata/eval/public.tsv").write_text("corrected")
    fetch_dataset("desed", folder)
    assert [name for name, _ in server.gets] == list(fetch.FILES)[-2:]
    assert (folder / "audio/eval/public/0.wav").read_bytes() == wav(2)
    assert (folder / "metadata/eval/public.tsv").read_text() == "corrected"


def test_with_no_server_no_folder_is_made(tmp_path, videos):
    with pytest.raises(UserError, match="cannot be reached"):
        fetch_dataset("desed")
    assert not list(tmp_path.iterdir())


def test_two_fetches_do_not_share_a_folder(server, videos, tmp_path):
    publish_desed(server)
    with FileLock(tmp_path / fetch.WORK / "lock"), pytest.raises(UserError, match="another fetch"):
        fetch_dataset("desed", tmp_path)


@pytest.mark.parametrize("tool", ["yt_dlp", "yt_dlp_ejs", "deno", "ffmpeg"])
def test_a_lacking_tool_is_named_before_any_download(server, monkeypatch, tool):
    publish_desed(server)
    monkeypatch.setattr(youtube, "find_spec", lambda name: name != tool)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match=tool.replace("_", "-")):
        fetch_dataset("desed")
    assert not server.gets


def test_demo_is_written_into_the_project(tmp_path, monkeypatch):
    ensure_demo = fetch.ensure_demo
    monkeypatch.setattr(fetch, "ensure_demo", lambda folder: ensure_demo(folder, scale=0.01))
    assert fetch_dataset("demo") == tmp_path / "data/demo"
    dataset = find_dataset("demo")
    assert dataset.synthetic and check(dataset).ok


def test_a_label_file_cannot_name_a_clip_outside_its_folder(tmp_path):
    (tmp_path / "weak.tsv").write_text(f"filename\n../{clip_name('a')}\n")
    with pytest.raises(UserError, match="weak.tsv, row 2: .* not of the form"):
        youtube.listed_clips(tmp_path / "weak.tsv", tmp_path / "audio")


def test_zenodo_is_told_who_asks_and_is_waited_for(server, tmp_path, monkeypatch, capsys):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    server.files["a.zip"], server.busy = NOISE, ["7", None, "30"]
    download(Remote.ask(server.url, 1, "a.zip"), tmp_path / "a.zip")
    assert waits == [7, 30] and "again in 30 s" in capsys.readouterr().err
    assert {headers["User-Agent"].partition("/")[0] for headers in server.requests} == {"sed_nb"}

    server.busy = ["1"] * 6
    with pytest.raises(UserError, match="cannot be reached. 429"):
        Remote.ask(server.url, 1, "a.zip")


def test_a_file_must_have_the_checksum_of_its_record(server, tmp_path):
    abc = "900150983cd24fb0d6963f7d28e17f72"  # from RFC 1321
    listing = [{"filename": "a.tsv", "filesize": 3, "checksum": abc}]
    server.files["a.tsv"], server.record = b"abd", json.dumps({"files": listing}).encode()
    with pytest.raises(UserError, match=f"a.tsv: arrived damaged.* not {abc}"):
        download(Remote.ask(server.url, 1, "a.tsv"), tmp_path / "a.tsv")
    assert not list(tmp_path.iterdir())

    server.files["a.tsv"] = b"abc"
    download(Remote.ask(server.url, 1, "a.tsv"), tmp_path / "a.tsv")
    assert (tmp_path / "a.tsv").read_bytes() == b"abc"


def test_a_connection_that_keeps_breaking_is_resumed(server, tmp_path):
    server.files["a.zip"], server.breaks_at = NOISE, lambda name, start: start + 2**17
    download(Remote.ask(server.url, 1, "a.zip"), tmp_path / "a.zip")
    assert (tmp_path / "a.zip").read_bytes() == NOISE
    assert [start for _, start in server.gets] == list(range(0, len(NOISE), 2**17))


@pytest.mark.parametrize("since", ["nothing changed", "no ranges", "a new version"])
def test_a_later_attempt_continues(server, tmp_path, since):
    server.files["a.zip"], server.breaks_at = NOISE, lambda name, start: 2**17
    with pytest.raises(UserError, match="the download stopped"):
        download(Remote.ask(server.url, 1, "a.zip"), tmp_path / "a.zip")
    assert not (tmp_path / "a.zip").exists()

    server.breaks_at, server.ranges = lambda name, start: None, since != "no ranges"
    if since == "a new version":
        server.files["a.zip"] = NOISE[::-1]
    download(Remote.ask(server.url, 1, "a.zip"), tmp_path / "a.zip")
    assert (tmp_path / "a.zip").read_bytes() == server.files["a.zip"]
    assert server.gets[-1][1] == (2**17 if since == "nothing changed" else 0)


@pytest.mark.parametrize("name, pack", [("a.zip", zipped), ("a.tar.gz", tarred)])
class TestUnpack:
    def test_a_damaged_archive_yields_no_file(self, tmp_path, name, pack):
        content = bytearray(pack({"first.wav": b"whole", "second.wav": NOISE}))
        content[20_000] ^= 1
        (tmp_path / name).write_bytes(content)
        with pytest.raises(UserError, match="damaged"):
            unpack(tmp_path / name, tmp_path / "target")
        assert not list(tmp_path.iterdir())

    @pytest.mark.parametrize(
        "member", ["../out.txt", "a/../../out.txt", "..\\out.txt", "{}/out.txt"]
    )
    def test_nothing_lands_outside(self, tmp_path, name, pack, member):
        (tmp_path / name).write_bytes(pack({"in.txt": b"", member.format(tmp_path): b""}))
        try:
            assert len(unpack(tmp_path / name, tmp_path / "target")) == 2
        except UserError as error:
            assert "outside the destination" in str(error) and not (tmp_path / "target").exists()
        assert set(tmp_path.iterdir()) <= {tmp_path / name, tmp_path / "target"}


def test_links_in_an_archive_are_not_followed(tmp_path):
    (tmp_path / "a.tar.gz").write_bytes(tarred({"up/a.txt": b""}, links=[("up", str(tmp_path))]))
    assert unpack(tmp_path / "a.tar.gz", tmp_path / "target") == ["up/a.txt"]
    assert not (tmp_path / "a.txt").exists() and not (tmp_path / "target/up").is_symlink()


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["webm", "m4a"])  # the two that YouTube serves
def test_a_clip_is_cut_at_its_seconds(server, tmp_path, suffix):
    (tmp_path / "whole.wav").write_bytes(wav(0, 8, 44100))
    subprocess.run(["ffmpeg", "-v", "error", "-i", "whole.wav", f"whole.{suffix}"], check=True)
    publish_video(server, "a", (tmp_path / f"whole.{suffix}").read_bytes(), 8, suffix)
    assert fetch_clip(VideoExcerpt(tmp_path / "clip.wav", "a__________", 5, 7)) == ("saved", "")

    (clip, rate), (whole, _) = sf.read("clip.wav"), sf.read("whole.wav")
    assert rate == 44100 and len(clip) / rate == pytest.approx(2, abs=0.01)
    assert correlate(whole, clip, "valid").argmax() / rate == pytest.approx(5, abs=0.01)


@needs_ffmpeg
@pytest.mark.parametrize(
    "seconds, breaks_at, outcome", [(4, None, "saved"), (1, None, "gone"), (9, 64_000, "failed")]
)
def test_a_short_clip_is_kept_only_if_its_video_is_short(server, seconds, breaks_at, outcome):
    publish_video(server, "a", wav(0, seconds), seconds)
    server.breaks_at = lambda name, start: breaks_at
    assert fetch_clip(VideoExcerpt(Path("clip.wav"), "a__________", 2, 7))[0] == outcome
    assert Path("clip.wav").exists() == (outcome == "saved")


@pytest.mark.parametrize("status, outcome", [(429, "limited"), (503, "failed"), (404, "failed")])
def test_an_http_error_is_not_a_lost_video(server, status, outcome):
    server.files["a"] = (status,)
    assert fetch_clip(VideoExcerpt(Path("clip.wav"), "a", 0, 1))[0] == outcome


@pytest.mark.parametrize(
    "message, outcome",
    [
        ("Video unavailable", "gone"),
        ("Private video. Sign in if you've been granted access to this video", "gone"),
        ("This video has been removed for violating YouTube's Terms of Service", "gone"),
        ("Sign in to confirm your age", "gone"),
        ("Sign in to confirm you’re not a bot", "limited"),
        ("Video unavailable. This content isn’t available.", "limited"),
        ("Video unavailable. YouTube is requiring a captcha challenge before playback", "limited"),
        ("Unable to download API page: Temporary failure in name resolution", "failed"),
        ("Requested format is not available", "failed"),
        ("ffmpeg exited with code 1", "failed"),
    ],
)
def test_what_a_message_means(message, outcome):
    assert failure_outcome(f"ERROR: [youtube] abcdefghijk: {message}") == outcome
