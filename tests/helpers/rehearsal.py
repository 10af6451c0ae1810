"""From `sed-nb data fetch desed` to both papers' tables, with stand-in hosts and audio.

Run it from the folder `tests` as `python -m helpers.rehearsal METADATA PROJECT`. METADATA holds DESED's
label tables, as they lie under data/desed/metadata. PROJECT is a new folder, with 30 GB free.
"""

import argparse
import io
import os
import time
import zlib
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import soundfile as sf

from helpers.hosts import publish_video, serving, tarred, zipped
from sed_nb.cli.main import main
from sed_nb.data import fetch
from sed_nb.data.fetch import youtube

RATE = 8000
SYNTHETIC = [f"{part}/synthetic21_{part}/soundscapes" for part in ("train", "validation")]


def lot(text):
    """A number that depends on the text alone."""
    return zlib.crc32(text.encode())


def sound(name, seconds, events=()):
    """A WAV file of noise, with a tone of its class's own pitch for each (onset, offset, class)."""
    samples = np.random.default_rng(lot(name)).uniform(-0.05, 0.05, round(RATE * seconds))
    for onset, offset, label in events:
        part = samples[round(RATE * onset) : round(RATE * offset)]
        part += 0.2 * np.sin(np.arange(len(part)) * (0.2 + lot(label) % 97 / 40))
    sf.write(file := io.BytesIO(), samples.clip(-1, 1), RATE, "PCM_U8", format="WAV")
    return file.getvalue()


def events_of(table):
    """Each recording's events, from a strong label table."""
    rows = pd.read_csv(table, sep="\t")
    events = {name: [] for name in rows["filename"]}
    for name, *event in rows.dropna()[["filename", "onset", "offset", "event_label"]].to_numpy():
        events[name].append(event)
    return events


def publish(server, metadata, seconds):
    """Zenodo's archives, around the label tables in `metadata`."""

    def labelled(place):
        clips = events_of(table := metadata / f"{place}.tsv").items()
        audio = {f"audio/{place}/{name}": sound(name, seconds, own) for name, own in clips}
        return audio | {f"metadata/{place}.tsv": table.read_bytes()}

    tables = {f"metadata/{s.labels}": (metadata / s.labels).read_bytes() for s in fetch.CLIP_SETS}
    classes = pd.read_csv(metadata / f"{SYNTHETIC[0]}.tsv", sep="\t")["event_label"].dropna()
    bank = {
        f"audio/train/soundbank/foreground/{label}/{n}.wav": sound(
            f"{label}{n}", 1, [(0, 1, label)]
        )
        for label in classes.unique()
        for n in range(2)
    }
    server.files |= {
        "audioset_metadata.tar.gz": tarred(tables),
        "dcase_synth.zip": zipped(labelled(SYNTHETIC[0]) | labelled(SYNTHETIC[1])),
        "DESED_public_eval.tar.gz": tarred(labelled("eval/public")),
        "DESED_synth_soundbank.tar.gz": tarred(bank),
    }


def fetch_desed(metadata, seconds=10):
    """Fetch into the working folder. A tenth of the videos are gone, and one in 30 ends early.

    One clip in 400 goes through yt-dlp and ffmpeg, which would take hours for them all.
    """
    events, real = events_of(metadata / "validation/validation.tsv"), youtube.fetch_clip

    def fetch_clip(clip, client):
        name, number = clip.path.name, lot(clip.video)
        if number % 10 == 0:
            return "gone", "Video unavailable"
        length = (clip.end - clip.start) * (0.5 if number % 30 == 1 else 1)
        if number % 400 == 2:
            publish_video(server, clip.video, sound(name, clip.end), round(clip.end))
            return real(clip, client)
        clip.path.parent.mkdir(parents=True, exist_ok=True)
        clip.path.write_bytes(sound(name, length, events.get(name, ())))
        return "saved", ""

    with (
        serving() as server,
        mock.patch.object(youtube, "fetch_clip", fetch_clip),
        mock.patch.object(fetch, "require_tools"),  # this server needs no JavaScript
    ):
        publish(server, metadata, seconds)
        assert main(["data", "fetch", "desed", "--yes", "--pause", "0"]) == 0


def rehearse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metadata", type=Path)
    parser.add_argument("project", type=Path)
    options, started = parser.parse_args(), time.monotonic()
    metadata = options.metadata.resolve()
    options.project.mkdir(exist_ok=True)
    with chdir(options.project):
        os.environ["SED_NB_CACHE"] = str(Path("cache").resolve())
        fetch_desed(metadata)
        brief = "--dataset desed --size small --steps 20 --front-end mel_40ms --decoding paper"
        for preset in ("huang --seeds 2 --channels 4,4,8", "liu --channels 4,4,8"):
            print(f"After {(time.monotonic() - started) / 60:.0f} minutes: {preset}", flush=True)
            assert main(f"sweep --preset {preset} {brief} --workers 0".split()) == 0
    print(f"Finished after {(time.monotonic() - started) / 60:.0f} minutes.")


if __name__ == "__main__":
    rehearse()
