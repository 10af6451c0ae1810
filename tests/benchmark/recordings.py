"""Data sets of any size, mixed from seeds, in the working folder."""

from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import soundfile as sf
import soxr

from sed_nb.core.events import event_table, merge_events
from sed_nb.data.export import write_events
from sed_nb.data.manifest import add_split
from sed_nb.data.mixer import Mixer
from sed_nb.data.mixer.synthesis import synthetic_bank


def _write_split(split, count, seed, seconds, rate):
    bank, names = synthetic_bank(seed, size=20), [f"{split}_{n}.flac" for n in range(count)]
    mixer = Mixer(bank, seconds, events=(seconds // 10, seconds // 2), snr=(0, 20))

    def write(index):
        scape = mixer.mix([seed, index])
        samples = soxr.resample(0.5 * scape.waveform, bank.sample_rate, rate)
        sf.write(Path(split, names[index]), samples, rate)
        return scape.rows(names[index])

    Path(split).mkdir()
    with ThreadPoolExecutor() as pool:
        rows = [row for own in pool.map(write, range(count)) for row in own]
    events = merge_events(event_table(rows))
    if split == "weak":
        tags = events.groupby("filename")["event_label"].unique().map(",".join)
        tags.rename("event_labels").to_csv("weak.csv")
    elif split != "unlabelled":
        write_events(events, f"{split}.csv", "csv", names)


def write_dataset(counts, seconds, rate):
    """The data set `field`: FLAC recordings of `seconds`, as many in each split as it `counts`."""
    for seed, (split, count) in enumerate(counts.items(), 100):
        _write_split(split, count, seed, seconds, rate)
        add_split("field", split, None if split == "unlabelled" else f"{split}.csv", split=split)


def join(folder, count, path):
    """One recording, of `count` from the `folder`."""
    sources = sorted(Path(folder).iterdir())
    with sf.SoundFile(path, "w", sf.info(sources[0]).samplerate, channels=1) as file:
        for source in islice(cycle(sources), count):
            file.write(sf.read(source, dtype="int16")[0])
