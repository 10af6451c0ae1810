"""The training notebook, through papermill's own command."""

import json
import os
import subprocess

import pytest
from helpers import NOTEBOOKS

NOTEBOOK = NOTEBOOKS / "train.ipynb"


def papermill(python, folder, **parameters):
    options = [str(word) for pair in parameters.items() for word in ("-p", *pair)]
    command = [python, "-m", "papermill", NOTEBOOK, "out.ipynb", *options]
    # ipykernel leaves the terminal alone if it sees that pytest is running.
    env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"aux": "gap", "sedb": "false"}, {"aux": "gap", "sedb": False, "augment": ["shift"]}),
        ({"recipe": "mean_teacher", "augment": "atr,drc"}, {"augment": ["atr", "drc"]}),
    ],
)
def test_training_leaves_a_run_and_a_report(python, tmp_path, few, parameters, expected):
    result = papermill(
        python, tmp_path, dataset=few, steps=3, batch="1,1,1", clip_seconds=2, **parameters
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert "Macro event F1" in result.stderr  # progress reaches the terminal
    [config] = tmp_path.glob("runs/*/config.json")
    assert expected.items() <= json.loads(config.read_text()).items()
    cells = json.loads((tmp_path / "out.ipynb").read_text("utf-8"))["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 5
    assert not [output for output in outputs if output["output_type"] == "stream"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"axu": "gap"}, "Unknown parameter 'axu'. Did you mean 'aux'?"),
        ({"aux": "gapp"}, "The choices are: none, gap, gmp"),
        ({"dataset": "desed"}, "there is no audio folder"),
    ],
)
def test_a_mistake_stops_the_notebook_and_is_named(python, tmp_path, parameters, message):
    result = papermill(python, tmp_path, **parameters)
    assert result.returncode != 0 and message in result.stderr
    assert not (tmp_path / "runs").exists()
    cells = json.loads((tmp_path / "out.ipynb").read_text("utf-8"))["cells"]
    [error] = [output for cell in cells for output in cell.get("outputs", ())]
    assert error["traceback"] == [error["evalue"]]
