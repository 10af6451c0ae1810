import gc
import os
import signal
import sys
from contextlib import ExitStack
from unittest import mock

import pytest
from filelock import FileLock
from helpers import ROOT, fork_server

# Small networks train sooner on one thread, and the other cores have tests of their own.
os.environ.setdefault("OMP_NUM_THREADS", "1")
LONGEST = ["browser", "explorer", "speed", "detection", "ensemble", "training", "cli", "separation"]
LONGEST += ["fitting", "project", "viz", "docs", "best", "format"]


def pytest_configure(config):
    """One fork server for all of xdist's workers."""
    if not hasattr(config, "workerinput"):
        config.add_cleanup((stack := ExitStack()).close)
        os.environ["FORKING_PYTHON"] = stack.enter_context(fork_server.serving())


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries' objects live to the end, so the garbage collector need not look at them."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def pytest_collection_modifyitems(items):
    """The files that take longest go first, so that no worker is left with one at the end."""
    order = {f"test_{name}": place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: order.get(item.path.stem, len(order)))


@pytest.fixture(scope="session")
def python():
    """A Python whose processes start with PyTorch already imported."""
    return os.environ["FORKING_PYTHON"]


@pytest.fixture
def forking(python, monkeypatch):
    """Kernels and a sweep's workers are started with that Python."""
    monkeypatch.setattr(sys, "executable", python)


@pytest.fixture(scope="session")
def shared():
    """Real label files and scores that belong to others, kept beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip(f"the third-party test data is not at {folder}")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or fills the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SED_NB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting():
    """No test cuts the power, or needs its memory handed back to the system."""
    from sed_nb.core.process import reuse_memory

    with mock.patch("os.fsync", os.fstat), reuse_memory():
        yield


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts its background jobs with interrupts ignored, and some tests send one."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def made_once(request, tmp_path_factory):
    """`made_once(name, make)` is a folder that `make` wrote for all workers. No test may change it."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if hasattr(request.config, "workerinput") else base

    def folder(name, make):
        with FileLock(base / f"{name}.lock"):
            if not (done := base / f"{name}.done").exists():
                make(base / f"{name}_home" / name)
                done.touch()
        return base / f"{name}_home" / name

    return folder


@pytest.fixture(scope="session")
def demo(made_once):
    """A twentieth of the synthetic demo set, in DESED's layout."""
    from sed_nb.data.demo import ensure_demo

    return made_once("demo", lambda folder: ensure_demo(folder, scale=0.05))


@pytest.fixture(scope="session")
def few(made_once):
    """Thirty clips of two seconds and two classes, in the same layout. The strong ones have stems."""
    from helpers.runs import write_few_clips

    return made_once("few", write_few_clips)


@pytest.fixture(scope="session")
def tiny_run(demo, made_once):
    """A finished run that has learnt a little."""
    import sed_nb

    settings = {"aux": "gap", "sedb": True, "steps": 100, "batch": "4,2,2", "channels": "8,16,32"}
    return sed_nb.open_run(
        made_once("tiny", lambda folder: sed_nb.train(**settings, dataset=demo, run_dir=folder))
    )
