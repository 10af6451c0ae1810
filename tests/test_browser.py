"""The explorer in JupyterLab, driven through Chromium as a person would drive it."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

NOTEBOOKS = Path(__file__).parents[1] / "nbs"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
# Nothing that would reach beyond this machine: no news, no check for updates, no extension index.
SERVER = (
    "--no-browser --allow-root --ip=127.0.0.1 --port=0 --expose-app-in-browser "
    "--LabApp.news_url=None --LabApp.extension_manager=readonly "
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
)
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # keep every cell in the page
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
PATIENCE = 120  # seconds

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")


@contextmanager
def jupyter_lab(root):
    """A server on loopback, with a token and settings of its own. Yields its address and token."""
    home, token = root / ".jupyter", secrets.token_hex(16)
    for name, values in SETTINGS.items():
        path = home / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    folders = {f"JUPYTER_{k.upper()}_DIR": str(home / k) for k in ("config", "data", "runtime")}
    env = os.environ | folders | {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(home / "ipython")}
    command = [sys.executable, "-m", "jupyterlab", *SERVER.split()]
    with (home / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=root, env=env, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(r"http://127.0.0.1:[1-9]\d*", (home / "log").read_text())):
            assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            time.sleep(0.2)
        yield found[0], token
    finally:
        server.terminate()
        try:
            server.wait(30)
        finally:
            server.kill()


@contextmanager
def running(root, notebook, **options):
    """A page in which Run All Cells has been chosen for the `notebook` in `root`."""
    with jupyter_lab(root) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split())
        page = browser.new_page(**{"viewport": {"width": 1500, "height": 1100}} | options)
        page.set_default_timeout(1000 * PATIENCE)
        expect.set_options(timeout=1000 * PATIENCE)
        page.goto(f"{address}/lab/tree/{notebook}?token={token}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.locator(".lm-MenuBar-item").get_by_text("Run", exact=True).click()
        page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
        yield page
        browser.close()


def errors(page):
    """Tracebacks and warnings under cells, widgets that did not render, and failed callbacks."""
    outputs = "[data-mime-type='application/vnd.jupyter.stderr'], .jupyter-widgets-error-widget"
    return page.locator(f"{outputs}, .sed-nb-error [role=alert]").all_text_contents()


def finish(page):
    """Wait until the last cell has run, or one has failed."""
    page.wait_for_function(
        """() => {
            const prompts = [...document.querySelectorAll('.jp-CodeCell .jp-InputPrompt')];
            const text = prompts.map(prompt => prompt.textContent).join('');
            return /\\d/.test(text) && !text.includes('*');
        }"""
    )


def view(page, name):
    """The output of the cell that makes the view of this `name`."""
    source = page.locator(".cm-content", has_text=re.compile(rf"^{name}\("))
    return page.locator(".jp-CodeCell", has=source).locator(".jp-OutputArea-output").last


def pixels(image):
    """What an image shows. Its address changes whenever it is sent, even if its content does not."""
    return image.evaluate(
        """async image => {
            await image.decode();
            const canvas = Object.assign(document.createElement('canvas'), {width: 300, height: 300});
            canvas.getContext('2d').drawImage(image, 0, 0, 300, 300);
            return canvas.toDataURL();
        }"""
    )


@contextmanager
def changing(*images):
    """Every one of the `images` must come to show something else."""
    before = [(image.get_attribute("src"), pixels(image)) for image in images]
    yield
    for image, (address, shown) in zip(images, before, strict=True):
        expect(image).not_to_have_attribute("src", address)
        assert pixels(image) != shown


def slide(page, slider, share):
    """Click a slider's track at a `share` of its length."""
    track = slider.locator(".noUi-base")
    track.scroll_into_view_if_needed()
    box = track.bounding_box()
    page.mouse.click(box["x"] + share * box["width"], box["y"] + box["height"] / 2)


def choose(select, text):
    """Choose the option that has this `text`. The widgets write every space as a no-break one."""
    labels = [label.replace("\xa0", " ") for label in select.locator("option").all_text_contents()]
    select.locator("select").select_option(index=[text in label for label in labels].index(True))


@pytest.fixture(scope="module")
def project(tiny_run, tmp_path_factory):
    """A project with the notebook and two runs."""
    root = tmp_path_factory.mktemp("project")
    shutil.copy(NOTEBOOKS / "explore.ipynb", root)
    stricter = tiny_run.decoder.changed(range(len(tiny_run.classes)), threshold=0.7)
    tiny_run.with_decoder(stricter, "tuning", root / "runs/strict")
    tiny_run.with_decoder(tiny_run.decoder, "tuning", root / "runs/newest")
    return root


@pytest.fixture(scope="module")
def explorer(project):
    with running(project, "explore.ipynb") as page:
        finish(page)
        assert not errors(page)
        expect(view(page, "PoolingView").locator("img")).to_be_visible()
        yield page


@pytest.fixture
def page(explorer):
    yield explorer
    assert not errors(explorer)


def test_it_opens_the_newest_run_and_draws_every_view(page):
    expect(page.get_by_text("Run newest")).to_be_visible()
    for name in ("Clip", "Class", "Error", "Decoding", "Compare", "Data", "Augmentation"):
        assert pixels(view(page, f"{name}View").locator("img").first)


def test_a_slider_changes_the_pictures_and_the_f1_and_can_be_saved(page, project):
    decoding = view(page, "DecodingView")
    score, bars = decoding.locator(".sed-nb-score"), decoding.locator(".sed-nb-live-scores")
    before = re.search(r"F1 \d\.\d+", score.inner_text())[0]
    with changing(decoding.locator("img.sed-nb-clip"), bars):
        slide(page, decoding.locator(".sed-nb-threshold"), 0.99)
    expect(score).not_to_contain_text(before)

    decoding.get_by_role("button", name="Save as a new run").click()
    expect(decoding).to_contain_text("marked as tuned on tuning")
    assert len(list(project.glob("runs/*/metrics.json"))) == 3


def test_picking_a_class_opens_its_worst_clip(page):
    classes = view(page, "ClassView")
    clips = classes.locator(".sed-nb-clips")
    before = clips.inner_text()
    with changing(classes.locator(".sed-nb-class-scores"), classes.locator("img.sed-nb-clip")):
        classes.locator(".sed-nb-class select").select_option(index=5)
    expect(clips).not_to_have_text(before, use_inner_text=True)
    with changing(classes.locator("img.sed-nb-clip")):
        clips.locator("select").select_option(index=1)


def test_picking_an_event_plays_it(page):
    clip = view(page, "ClipView")
    events = clip.locator(".sed-nb-events")
    onset, offset = map(float, re.findall(r"\d+\.\d+", events.inner_text())[:2])
    with changing(clip.locator("img.sed-nb-clip")):
        events.locator("option").first.click()
    audio = clip.locator("audio[autoplay]")
    page.wait_for_function("audio => audio.currentTime > 0", arg=audio.element_handle())
    assert audio.evaluate("audio => audio.duration") == pytest.approx(offset - onset, abs=0.32)


def test_a_wrong_path_is_explained_and_an_upload_is_detected(page, demo):
    own = view(page, "AudioView")
    own.locator(".sed-nb-path input").fill("<b>nowhere</b>.wav")
    page.keyboard.press("Enter")
    expect(own.get_by_role("alert")).to_contain_text("<b>nowhere</b>.wav: no such file")

    with page.expect_file_chooser() as chooser:
        own.get_by_role("button", name="Upload").click()
    chooser.value.set_files(min(demo.glob("audio/validation/*.wav")))
    expect(own).to_contain_text("Detected:")
    expect(own.get_by_role("alert")).to_have_count(0)
    with changing(own.locator("img.sed-nb-clip")):
        choose(own.locator(".sed-nb-zoom"), "2 s")
