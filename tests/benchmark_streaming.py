"""Time and peak memory of `sed-nb detect` on a short and a very long recording.

Usage: python tests/benchmark_streaming.py RUN_DIR FOLDER_OF_CLIPS [HOURS ...]
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import soundfile as sf

from sed_nb.data.audio import find_audio, read_audio

RATE = 16000


def join_clips(folder, path, hours):
    clips = (read_audio(folder / name, RATE) for name in itertools.cycle(find_audio(folder)))
    with sf.SoundFile(path, "w", RATE, channels=1) as file:
        while file.frames < hours * 3600 * RATE:
            file.write(next(clips))


def main(run_dir, folder, *lengths):
    for hours in map(float, lengths or (0.1, 1, 10)):
        with tempfile.TemporaryDirectory() as scratch:
            join_clips(Path(folder), path := Path(scratch, "long.wav"), hours)
            command = [Path(sys.executable).with_name("sed-nb"), "detect", run_dir, path]
            started = time.perf_counter()
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            print(
                f"{hours:g} h: {time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
