"""JupyterLab in Chromium, and the ways in which a person drives it."""

import json
import os
import re
import secrets
import shutil
import subprocess
import time
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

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


@contextmanager
def jupyter_lab(root, python):
    """A server on loopback, with a token and settings of its own. Yields its address and token."""
    home, token = root / ".jupyter", secrets.token_hex(16)
    for name, values in SETTINGS.items():
        path = home / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    folders = {f"JUPYTER_{k.upper()}_DIR": str(home / k) for k in ("config", "data", "runtime")}
    env = os.environ | folders | {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(home / "ipython")}
    command = [python, "-m", "jupyterlab", *SERVER.split()]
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
def browsing(root, python):
    """One server and one browser. Yields a function that opens a notebook of `root` in a new page."""
    with jupyter_lab(root, python) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split())
        expect.set_options(timeout=1000 * PATIENCE)

        def open_notebook(name):
            page = browser.new_page(
                viewport={"width": 1500, "height": 1100}, reduced_motion="reduce"
            )
            page.set_default_timeout(1000 * PATIENCE)
            page.goto(f"{address}/lab/workspaces/{name}/tree/{name}.ipynb?token={token}")
            kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
            page.wait_for_function(f"{kernel}?.status === 'idle'")
            return page

        yield open_notebook
        browser.close()


def menu(page, title, command):
    page.locator(".lm-MenuBar-item").get_by_text(title, exact=True).click()
    page.locator(f".lm-Menu [data-command='{command}']").click()


def run_all(page):
    """Choose Run All Cells, and wait until the last has run or one has failed."""
    menu(page, "Run", "runmenu:run-all")
    page.wait_for_function(
        """() => {
            const prompts = [...document.querySelectorAll('.jp-CodeCell .jp-InputPrompt')];
            const text = prompts.map(prompt => prompt.textContent).join('');
            return /\\d/.test(text) && !text.includes('*');
        }"""
    )


def run_cell(page, source, wait=True):
    """Run the cell that contains this `source`, or else a new last cell of it. Returns its output."""
    index = page.evaluate(
        """async ([source, wait]) => {
            const notebook = jupyterapp.shell.currentWidget.content, model = notebook.model.sharedModel;
            const find = () => model.cells.findIndex(cell => cell.source.includes(source));
            if (find() < 0) model.addCell({cell_type: 'code', source, metadata: {trusted: true}});
            notebook.activeCellIndex = find();
            notebook.deselectAll();
            notebook.activeCell.model.outputs.clear();
            const running = jupyterapp.commands.execute('notebook:run-cell');
            if (wait) await running;
            return find();
        }""",
        [source, wait],
    )
    return page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea")


def errors(page):
    """Tracebacks and warnings under cells, widgets that did not render, and failed callbacks."""
    outputs = "[data-mime-type='application/vnd.jupyter.stderr'], .jupyter-widgets-error-widget"
    return page.locator(f"{outputs}, .sed-nb-error [role=alert]").all_text_contents()


def view(page, name):
    """The output of the cell that makes the view of this `name`."""
    source = page.locator(".cm-content", has_text=re.compile(rf"^{name}\("))
    return page.locator(".jp-CodeCell", has=source).locator(".jp-OutputArea-output").first


def pixels(image):
    """What an image shows. Its address changes whenever it is sent, even if its content does not."""
    return image.evaluate(
        """async image => {
            // Decoding fails if the picture is replaced meanwhile.
            for (let tries = 50; await image.decode().then(() => false, () => tries--); )
                await new Promise(resume => setTimeout(resume, 100));
            const canvas = Object.assign(document.createElement('canvas'), {width: 300, height: 300});
            canvas.getContext('2d').drawImage(image, 0, 0, 300, 300);
            return canvas.toDataURL();
        }"""
    )


@contextmanager
def changing(*images):
    """Every one of the `images` must come to show something else."""
    before = [pixels(image) for image in images]
    yield
    deadline = time.monotonic() + PATIENCE
    for image, shown in zip(images, before, strict=True):
        while pixels(image) == shown:  # an earlier action may first send the same picture again
            assert time.monotonic() < deadline, "the picture did not change"
            image.page.wait_for_timeout(200)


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


def type_number(slider, value):
    slider.locator("input").fill(str(value))
    slider.locator("input").press("Enter")


def upload(view, path):
    with view.page.expect_file_chooser() as chooser:
        view.get_by_role("button", name="Upload").click()
    chooser.value.set_files(path)
