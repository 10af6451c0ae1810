"""psds_eval, with the old pandas and Python that it needs. It is installed into the scratch folder."""

import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import side

PYTHON = "python3.11"
PACKAGES = "psds_eval==0.5.3", "pandas==1.5.3", "numpy==1.26.4"


def psds(argument, options):
    """Each turn is timed in a process of that Python."""
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        shutil.which(PYTHON),
        "install",
        "--target",
        "old",
    ]
    subprocess.run([*install, *PACKAGES], check=True, capture_output=True)
    yield
    while True:
        yield side.Turn(*json.loads(subprocess.check_output([PYTHON, __file__])))


def work(argument, options):
    sys.path.insert(0, str(Path("old").resolve()))
    warnings.simplefilter("ignore")
    import pandas as pd
    from psds_eval import PSDSEval

    names = ["truth", "durations", *range(50)]
    truth, durations, *points = (pd.read_csv(f"{name}.tsv", sep="\t") for name in names)

    def score(criterion, alpha_ct):
        judge = PSDSEval(criterion, criterion, 0.3, ground_truth=truth, metadata=durations)
        for point in points:
            judge.add_operating_point(point)
        return judge.psds(alpha_ct, alpha_st=1, max_efpr=100).value

    yield
    while True:
        yield 1, score(0.7, 0), score(0.1, 0.5)


if __name__ == "__main__":
    side.prepare("old_psds:work", None, SimpleNamespace(folder="."))
    print(json.dumps(side.turn()))
