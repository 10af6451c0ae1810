"""psds_eval, with the old pandas that it needs. They are installed into the scratch folder."""

import subprocess
import sys
import warnings
from pathlib import Path

PACKAGES = "psds_eval==0.5.3", "pandas==1.5.3", "numpy==1.26.4", "pytz"


def psds(argument, options):
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", "old", *PACKAGES]
    subprocess.run(install, check=True, capture_output=True)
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
