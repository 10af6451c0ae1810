"""The repository keeps its own rules, and installs as a package."""

import ast
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

import pytest
from helpers import BARE, ROOT

TOOLS = Path(sysconfig.get_path("scripts"))
LAYERS = "core data models scoring decoding inference training recipes viz cli".split()  # noqa: SIM905


def run(*command, cwd, **options):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def copy_sources(target, *names):
    target.mkdir()
    for name in ["pyproject.toml", "settings.ini", *names]:
        if (ROOT / name).is_dir():
            leftovers = shutil.ignore_patterns("__pycache__", ".ipynb_checkpoints")
            shutil.copytree(ROOT / name, target / name, ignore=leftovers)
        else:
            shutil.copy(ROOT / name, target)
    return target


def contents(folder, pattern):
    paths = (path for path in folder.glob(pattern) if ".ipynb_checkpoints" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in paths}


def test_the_package_is_the_export_of_clean_notebooks(tmp_path):
    """If not, run: nbdev_clean && nbdev_export && ruff format"""
    copy = copy_sources(tmp_path / "copy", "nbs")
    run(TOOLS / "nbdev_clean", cwd=copy)
    run(TOOLS / "nbdev_export", cwd=copy)
    run(TOOLS / "ruff", "format", "sed_nb", cwd=copy)
    for pattern in ["nbs/**/*.ipynb", "sed_nb/**/*.py"]:
        ours, fresh = contents(ROOT, pattern), contents(copy, pattern)
        assert [name for name in {*ours, *fresh} if ours.get(name) != fresh.get(name)] == []


def layers_imported(path, text):
    """The layers that the module at `path` imports from, in any of Python's ways."""
    package, names = ".".join(Path(path).parts[:-1]), []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("sed_nb.")} & set(LAYERS)


@pytest.mark.parametrize(
    "line",
    [
        "import sed_nb.viz.report",
        "from sed_nb import viz",
        "from ... import viz",
        "def draw():\n    from ...viz.report import summary",
    ],
)
def test_every_way_of_importing_a_layer_is_seen(line):
    assert layers_imported("sed_nb/data/labels/names.py", line) == {"viz"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_above_it(layer):
    allowed = set(LAYERS[: LAYERS.index(layer) + 1])
    assert (modules := contents(ROOT, f"sed_nb/{layer}/**/*.py"))
    for name, text in modules.items():
        assert layers_imported(name, text) <= allowed, name


def test_no_module_name_or_class_name_is_used_twice():
    homes = defaultdict(list)
    for name, text in contents(ROOT, "sed_nb/*/**/*.py").items():
        module = name.removesuffix(".py").removesuffix("/__init__")
        homes[Path(module).name].append(module)
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module)
    repeated = {name: sorted(modules) for name, modules in homes.items() if len(modules) > 1}
    # Users' notebooks import both of these.
    assert repeated == {"separation": ["sed_nb/training/separation", "sed_nb/viz/separation"]}


def test_no_folder_shows_more_than_eighteen_entries():
    for top in ("nbs", "sed_nb", "tests", "docs"):
        for folder in (ROOT / top).glob("**/"):
            shown = {entry.name for entry in folder.glob("[!.]*")} - {"__pycache__"}
            assert len(shown) <= 18 or folder.name == "__pycache__", folder


def test_the_notebook_offers_every_setting_at_its_default():
    from sed_nb.training.config import Config, parse_settings

    cells = json.loads((ROOT / "nbs/train.ipynb").read_text("utf-8"))["cells"]
    [cell] = [cell for cell in cells if "parameters" in cell["metadata"].get("tags", ())]
    exec("".join(cell["source"]), {}, offered := {})
    assert offered.pop("plugin") == "" and set(offered) == set(Config.model_fields)
    assert parse_settings(offered).at("small").record() == parse_settings({}).at("small").record()


def test_a_wheel_trains_outside_the_checkout(tmp_path, few, python):
    names = ["nbs", "sed_nb", "setup.py", "MANIFEST.in", "README.md", "data_manifest.csv"]
    source, site, work = (
        copy_sources(tmp_path / "source", *names),
        tmp_path / "site",
        tmp_path / "work",
    )
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)  # by way of the sdist
    [wheel] = source.glob("dist/*.whl")
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        site,
        wheel,
        cwd=tmp_path,
    )
    shutil.copytree(few, work / "data/demo")  # smaller than the one that would be made
    installed = {"cwd": work, "env": os.environ | BARE | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import sed_nb; print(sed_nb)", **installed)

    brief = "--steps=2", "--batch=1,1,1"
    folder = run(python, site / "bin/sed-nb", "train", *brief, **installed).strip()
    metrics = json.loads(Path(folder, "metrics.json").read_text())
    assert Path(folder).parent == work / "runs" and metrics["synthetic"]
    run(site / "bin/sed-nb", "init", ".", **installed)
    brief = "-p", "steps", "2", "-p", "batch", "1,1,1"
    run(python, TOOLS / "papermill", "nbs/train.ipynb", "out.ipynb", *brief, **installed)
    assert len(list(work.glob("runs/*/metrics.json"))) == 2
