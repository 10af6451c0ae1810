"""Every code block of the manual runs as written, and the import paths that it gives hold.

Each page has a scratch project, in which its blocks run in order. Trainings take one small step.
"""

import json
import os
import pkgutil
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
from argparse import ArgumentParser
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from helpers import ROOT
from helpers.manual import blocks, write_desed, write_project
from helpers.shell import bash, install
from papermill.cli import papermill
from papermill.engines import Engine, papermill_engines

from sed_nb.cli.main import main
from sed_nb.core.registry import REGISTRIES
from sed_nb.data import mixer
from sed_nb.training import sweep
from sed_nb.training.config import Config
from sed_nb.training.separator_config import SeparatorConfig
from sed_nb.training.settings import LENGTHS

PAGES = [
    path.relative_to(ROOT).as_posix() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
]
TOOLS = Path(sysconfig.get_path("scripts"))
RELEASE = "79880b6"


class Parsed(BaseException):
    """A program has read its arguments, and goes no further."""


def parse_only(start, arguments):
    """Start a program, and stop it once its own `ArgumentParser` has accepted the arguments."""
    parse = ArgumentParser.parse_args

    def stop(parser, *_):
        parse(parser, arguments)
        raise Parsed

    with mock.patch.object(ArgumentParser, "parse_args", stop), pytest.raises(Parsed):
        start()


def help_after(*command):
    """For parsers that refuse an unknown option before they print their help."""
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    subprocess.run(
        [*command, "--help"], env=os.environ | offline, stdout=subprocess.PIPE, check=True
    )


def python(arguments):
    first, *rest = arguments
    if first == "-c":
        exec(rest[0], {"__name__": "__main__"})
    elif first == "-m":
        assert rest[0] == "venv"
        parse_only(pkgutil.resolve_name("venv:main"), rest[1:])
    else:
        assert first.startswith(("tests/benchmark", "docs/site/"))
        assert all((ROOT / word).exists() for word in rest if "/" in word)
        with mock.patch("sys.path", [str((ROOT / first).parent), *sys.path]):
            parse_only(lambda: runpy.run_path(str(ROOT / first), run_name="__main__"), rest)


def pip(arguments):
    for extra in re.findall(r"\[(\w+)\]", " ".join(arguments)):
        assert f"\n{extra}_requirements" in (ROOT / "settings.ini").read_text()
        assert f'"{extra}"' in (ROOT / "setup.py").read_text()
    help_after(sys.executable, "-m", "pip", *arguments)


def torchrun(arguments):
    from torch.distributed.run import parse_args

    options = parse_args(arguments)
    assert options.no_python and options.training_script == "sed-nb"
    return main(options.training_script_args)


def jupyter(arguments):
    command, notebook = arguments
    assert (TOOLS / f"jupyter-{command}").exists() and Path(notebook).is_file()


# Everything that is not simply run. Beside these, DESED's download and the hub's Whisper are
# tiny files made here, and a sweep's runs stay in this process once its Slurm options are checked.
PROGRAMS = {
    "sed-nb": main,
    "papermill": lambda arguments: papermill.main(arguments, standalone_mode=False),
    "python": python,  # -c runs; venv, the benchmarks and the site's commands are parsed
    "python3.14": python,
    "torchrun": torchrun,  # is parsed, and its command runs in one process
    "pip": pip,  # is parsed
    "hf": lambda arguments: help_after(TOOLS / "hf", *arguments),  # is parsed
    "jupyter": jupyter,  # its command and its notebook exist
    "run": lambda _: not os.access(ROOT / "tests/run", os.X_OK),  # is what runs this test
    "sbatch": lambda _: 1,  # these two must exist, and are never called
    "srun": lambda _: 1,
}


class InProcess(Engine):
    """papermill's engine, without the kernel."""

    @classmethod
    def execute_managed_notebook(cls, nb_man, kernel_name, **_):
        namespace = {"__name__": "__main__", "In": []}
        for cell in nb_man.nb.cells:
            if cell.cell_type == "code":
                namespace["In"].append(cell.source)
                exec(cell.source, namespace)


@pytest.fixture(scope="module")
def shrunk():
    """Trainings of one step, sweeps of one seed in this process, and few soundscapes."""
    at, seeds, write = Config.at, sweep.parse_seeds, mixer.write_soundscapes
    launcher = sweep._launcher

    def tiny(config, size):
        at(config, size)  # what was given must be valid as it stands
        usual = at(replace(config, given={**config.given, "size": "small"}), "small")
        given = {name: value for name, value in config.given.items() if name not in LENGTHS}
        batch = tuple(min(n, 1) for n in usual.batch) if isinstance(usual.batch, tuple) else 1
        small = {"size": "small", "steps": 1, "batch": batch, "device": "cpu"}
        if config.kind is not SeparatorConfig:
            small["channels"] = (*[4] * (len(usual.channels) - 1), 32)
            small["decoding"] = given.get("decoding", "paper")  # tuning takes longer than the step
        return at(replace(config, given=given | small), "small")

    def here(folder, rows, count, workers, slurm):
        launcher(folder, rows, count, workers, slurm)
        return launcher(folder, rows, count, 0, None)

    def few(source, folder, count, *others, **options):
        return write(source, folder, min(count, 3), *others, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Config, "at", tiny)
        patch.setattr(sweep, "parse_seeds", lambda given: seeds(given)[:1])
        patch.setattr(sweep, "_launcher", here)
        patch.setattr(mixer, "write_soundscapes", few)
        patch.setattr("sed_nb.data.fetch._fetch_desed", lambda *_: write_desed())
        patch.setitem(papermill_engines._engines, None, InProcess)
        yield


@pytest.fixture(scope="module")
def template(shrunk, tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("project")):
        write_project()
        install(folder / ".venv/bin", PROGRAMS)
        install(folder / "tests", ["run"])
        (folder / ".venv/bin/activate").touch()
    return folder


@pytest.fixture
def project(template, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(template, tmp_path / "project"))
    monkeypatch.setenv("PATH", f"{folder / '.venv/bin'}:{TOOLS}:{os.environ['PATH']}")
    yield folder
    for registry in REGISTRIES.values():
        for name in registry.users_parts():
            del registry[name]


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page)))
def test_the_code_of_a_page_runs(page, project):
    code = "".join(text for _, text in blocks(page))
    if "--dataset desed" in code:
        write_desed()
    if "openai/whisper-tiny" in code:
        from helpers.encoders import save_whisper

        save_whisper(project / "openai/whisper-tiny")
    namespace = {"__name__": "__main__"}
    for language, text in blocks(page):
        print(text)
        if language == "python":
            exec(compile(text, page, "exec"), namespace)
        elif language == "bash":
            assert bash(text, PROGRAMS) == 0
        else:
            assert language == "text", "A block is python, bash, or text that is not code."


def import_paths(name, text):
    """The dotted names that a page or a notebook imports, mentions, or lists in a table."""
    if name.endswith(".ipynb"):
        text = "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])
    yield from re.findall(r"\bsed_nb(?:\.\w+)+", text)
    for module, names in re.findall(r"^from (sed_nb\S*) import (.+)", text, re.M):
        yield from (f"{module}.{name}" for name in names.split(", "))
    for heading, package in [
        ("| Module of `sed_nb.viz` |", "viz"),
        ("| Module | Call |", "scoring"),
    ]:
        module = ""
        for row in text.partition(heading)[2].partition("\n\n")[0].splitlines()[2:]:
            first, calls = row.split("|")[1:3]
            module = first.strip("` ") or module
            names = re.findall(r"(?<=[ (])`(\w+)(?=[(`])", calls)
            yield from (f"sed_nb.{package}.{module}.{name}" for name in names)


def unresolved(files):
    paths = {path for name, text in files.items() for path in import_paths(name, text)}
    assert {"sed_nb.viz.errors.causes_figure", "sed_nb.scoring.metrics.tag_counts"} <= paths
    for path in sorted(paths):
        with suppress(ImportError, AttributeError):
            pkgutil.resolve_name(path)
            paths.remove(path)
    return paths


def test_the_import_paths_of_the_manual_hold():
    assert not unresolved({page: (ROOT / page).read_text("utf-8") for page in PAGES})


def test_the_import_paths_of_the_last_release_hold():
    git = ["git", "-C", ROOT]
    listing = subprocess.run([*git, "ls-tree", "-r", "--name-only", RELEASE], capture_output=True)
    if listing.returncode:
        pytest.skip("this copy's git history lacks the release")
    names = re.findall(
        r"^(?:README\.md|docs/\w+\.md|nbs/\w+\.ipynb)$", listing.stdout.decode(), re.M
    )
    files = {n: subprocess.check_output([*git, "show", f"{RELEASE}:{n}"]).decode() for n in names}
    assert not unresolved(files)
