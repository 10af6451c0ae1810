"""Time what users do through the command line, Python and a notebook, and print a Markdown table.

Each job runs once in each, in a new process, on a field recordist's kind of data.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import nbformat

NOTEBOOKS, PROGRAMS = Path(__file__).parents[2] / "nbs", Path(sysconfig.get_path("scripts"))
INTERFACES = ("Command line", "Python", "Notebook")
SPLITS = {"strong": 60, "weak": 20, "unlabelled": 40, "validation": 60}  # recordings of a minute


class Job(NamedTuple):
    """`OUT` stands for a new path, and `CLIPS` for a count."""

    command: str | None
    python: str | None
    notebook: str | None = None  # if there is none for the job, a cell that holds its Python
    cold: bool = False  # whether it starts with no cache


JOBS = {
    "check": Job(
        "data check field",
        "from sed_nb.data import audit, manifest; audit.check(manifest.find_dataset('field'))",
        cold=True,
    ),
    "train": Job(
        "train --dataset field --recipe best --steps 100 --run-dir OUT",
        "sed_nb.train(dataset='field', recipe='best', steps=100, run_dir='OUT')",
        "train.ipynb -p dataset field -p recipe best -p steps 100 -p run_dir OUT",
        cold=True,
    ),
    "sweep": Job(
        "sweep --dataset field --recipe best --steps 50 --vary dropout 0 --seeds 2 --sweep-dir OUT",
        "sed_nb.sweep({'dropout': [0]}, dataset='field', recipe='best', steps=50, seeds=2,"
        " sweep_dir='OUT')",
        "sweep.ipynb -p dataset field -p recipe best -p steps 50 -p vary 'dropout 0' -p seeds 2"
        " -p sweep_dir OUT",
    ),
    "ensemble": Job(
        "ensemble train0 sweep0/dropout-0_1 --weights per_class --run-dir OUT",
        "sed_nb.fuse(['train0', 'sweep0/dropout-0_1'], 'OUT', weights='per_class')",
        "ensemble.ipynb -p runs train0,sweep0/dropout-0_1 -p weights per_class -p run_dir OUT",
    ),
    "detect": Job(
        "detect train0 validation --output OUT",
        "from pathlib import Path; detector = sed_nb.load('train0');"
        "[detector.detect(path) for path in Path('validation').iterdir()]",
    ),
    "long": Job("detect train0 long.flac", "sed_nb.load('train0').detect('long.flac')"),
    "evaluate": Job(
        "evaluate validation.csv detect0",
        "from sed_nb.data.labels import read_labels; from sed_nb.scoring.metrics import evaluate;"
        "evaluate(read_labels('validation.csv'), read_labels('detect0').events)",
    ),
    "explore": Job(None, None, "explore.ipynb -p run_dir train0"),
    "mix": Job(
        None,
        "from pathlib import Path; from sed_nb.data import export, manifest, mixer;"
        "from sed_nb.data.mixer import synthesis;"
        "bank = synthesis.synthetic_bank(200, size=20);"
        "labels = mixer.write_soundscapes(mixer.Mixer(bank), Path('OUT'), CLIPS, stems=True);"
        "export.write_events(labels.events, 'OUT.tsv', 'tsv', labels.filenames);"
        "manifest.add_split('OUT', 'OUT', 'OUT.tsv', split='synthetic')",
    ),
    "separate": Job(
        "separate --dataset mix1 --steps 100 --run-dir OUT",
        "from sed_nb.training.separation import train_separator;"
        "train_separator({'dataset': 'mix1', 'steps': 100, 'run_dir': 'OUT'})",
        "separate.ipynb -p dataset mix1 -p steps 100 -p run_dir OUT",
        cold=True,
    ),
}


def write_inputs(scale):
    from recordings import join, write_dataset

    write_dataset({split: round(count * scale) for split, count in SPLITS.items()}, 60, 24000)
    join("validation", round(60 * scale), "long.flac")


def command_for(job, interface, values):
    """The job's command in one of the `INTERFACES`, or None."""

    def fill(text):
        for name, value in values.items():
            text = text.replace(name, str(value))
        return text

    code, papermill = job.python and f"import sed_nb; {fill(job.python)}", PROGRAMS / "papermill"
    if interface == "Command line":
        return job.command and [PROGRAMS / "sed-nb", *shlex.split(fill(job.command))]
    if interface == "Python":
        return code and [sys.executable, "-c", code]
    if job.notebook:
        name, *parameters = shlex.split(fill(job.notebook))
        return [papermill, NOTEBOOKS / name, "out.ipynb", *parameters]
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), "cell.ipynb")
    return [papermill, "cell.ipynb", "out.ipynb", "--kernel", "python3", "--language", "python"]


def measure(command, cold):
    """Its seconds, and the peak memory of its largest process."""
    if cold:
        shutil.rmtree(os.environ["SED_NB_CACHE"], ignore_errors=True)
    os.sync()
    with open("log", "w") as log:
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
    if status:
        raise SystemExit(f"{command} failed:\n{Path('log').read_text()[-3000:]}")
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 2**20:.1f} GiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the inputs' usual size")
    parser.add_argument("--until", choices=JOBS, help="the last job to run")
    parser.add_argument("--folder", type=Path, help="a new one to work in, which is kept")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.folder:
            options.folder.mkdir()
        os.chdir(options.folder or scratch)
        os.environ["SED_NB_CACHE"] = str(Path("cache").resolve())
        os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
        with ProcessPoolExecutor(1) as worker:  # a child's peak memory starts from its parent's
            worker.submit(write_inputs, options.scale).result()
        print(f"| Job | {' | '.join(INTERFACES)} |\n|---|---|---|---|")
        for name, job in JOBS.items():
            cells = []
            for index, interface in enumerate(INTERFACES):
                values = {"OUT": f"{name}{index}", "CLIPS": round(100 * options.scale)}
                command = command_for(job, interface, values)
                cells.append(measure(command, job.cold) if command else "")
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
            if name == options.until:
                break


if __name__ == "__main__":
    main()
