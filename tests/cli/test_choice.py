"""What `data check` says of the band and the resolution, and what a run keeps of them."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile as sf
from PIL import Image

import sed_nb
from sed_nb.cli.main import main
from sed_nb.data.manifest import add_split
from sed_nb.training.train import train
from sed_nb.viz import report
from sed_nb.viz.method_views import DataView

RATE, HERTZ, SECONDS = 96_000, 30_000, 0.02


@pytest.fixture
def bats(tmp_path, monkeypatch):
    """Makes the data set `bats`, of recordings with four calls each, and labels that may be wrong."""
    monkeypatch.chdir(tmp_path)

    def make(recordings, late=0.0, length=SECONDS):
        (tmp_path / "audio").mkdir()
        times, rows = np.arange(RATE) / RATE, []
        for n in range(recordings):
            sound = np.random.default_rng(n).normal(0, 0.01, RATE)
            for onset in (0.1, 0.3, 0.5, 0.7):
                envelope = np.sin(np.pi * ((times - onset) / SECONDS).clip(0, 1))
                sound += 0.3 * envelope * np.sin(2 * np.pi * HERTZ * times)
                rows.append((f"{n}.wav", onset + late, onset + late + length, "Bat"))
            sf.write(f"audio/{n}.wav", sound, RATE)
        columns = ["filename", "onset", "offset", "event_label"]
        pd.DataFrame(rows, columns=columns).to_csv("labels.csv", index=False)
        add_split("bats", "audio", "labels.csv")

    return make


def test_a_run_makes_the_choice_that_the_check_gave_and_keeps_it(bats, tmp_path, capsys):
    bats(6)
    assert main(["data", "check", "bats", "--picture", "choice.png"]) == 0
    said = capsys.readouterr().out.split("With recipe=best:\n")[1].splitlines()
    assert Image.open("choice.png").format == "PNG"
    tiny = {"recipe": "best", "dataset": "bats", "steps": 1, "batch": "2,0,0"}
    run = train(tiny | {"run_dir": "run"})
    assert len(said) >= 2 and {line.strip() for line in said} <= set(run.data["notes"])
    low, high = run.detector.clip.front_end.band
    assert 15_000 < low < HERTZ < high

    run = run.with_decoder(run.decoder.changed([0], threshold=0, gate=0), "tuning", "eager")
    assert main(["detect", "eager", "audio/0.wav", "--format", "raven", "--output", "raven"]) == 0
    table = pd.read_csv("raven/0.Table.1.selections.txt", sep="\t")
    assert set(zip(table["Low Freq (Hz)"], table["High Freq (Hz)"], strict=True)) == {(low, high)}

    ensemble = sed_nb.fuse(["run", "eager"], run_dir="both")
    assert "no survey.json" in report.band_and_resolution(ensemble).texts[-1].get_text()
    code = f"""import sys, sed_nb, sed_nb.viz.clip_view, sed_nb.viz.report
assert sed_nb.viz.review.Review.of(sed_nb.open_run("both")).passband.band == {low, high}
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)

    shutil.rmtree(tmp_path / "audio")
    above, below = DataView(run).survey.figure().axes
    hertz, contrast = above.lines[0].get_data()
    assert hertz[np.argmax(contrast)] == pytest.approx(HERTZ, rel=0.1)
    times = [np.ravel(line.get_xdata())[0] for line in below.lines]
    assert times == pytest.approx([SECONDS, 0.2 - SECONDS, run.detector.grid.hop, run.collar])


@pytest.mark.parametrize(
    ("how", "status", "words"),
    [
        ({"recordings": 1}, 0, ["Band: ", "too few labelled recordings"]),
        ({"recordings": 3, "late": 5}, 1, ["once there are no problems"]),
        ({"recordings": 3, "length": 0}, 0, ["Band: 0 to 7,200 Hz"]),
    ],
)
def test_the_check_finishes_on_data_that_cannot_be_trained_on(bats, capsys, how, status, words):
    bats(**how)
    assert main(["data", "check", "bats", "--picture", "choice.png"]) == status
    said = capsys.readouterr().out
    assert all(word in said for word in words)
