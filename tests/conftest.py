import signal

import pytest
from helpers import ROOT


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
def interruptible():
    """A shell starts its background jobs with interrupts ignored, and some tests send one."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A twentieth of the synthetic demo set, in DESED's layout."""
    from sed_nb.data.demo import ensure_demo

    folder = tmp_path_factory.mktemp("data") / "demo"
    ensure_demo(folder, scale=0.05)
    return folder


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """A fiftieth of the demo set, made afresh for each test file."""
    from sed_nb.data.demo import ensure_demo

    ensure_demo(folder := tmp_path_factory.mktemp("data") / "few", scale=0.02)
    return folder


@pytest.fixture(scope="session")
def tiny_run(demo, tmp_path_factory):
    """A finished run that has learnt a little. No test may change it."""
    from sed_nb.training.train import train

    settings = {"aux": "gap", "sedb": True, "steps": 100, "batch": "4,2,2", "channels": "8,16,32"}
    return train(settings | {"dataset": demo, "run_dir": tmp_path_factory.mktemp("runs") / "tiny"})
