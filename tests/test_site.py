"""The outputs that notebooks keep in git, and the commands in docs/site.

To mend the outputs, run: python docs/site/refresh.py
"""

import base64
import io
import json
import re
import sys

import pytest
from helpers import NOTEBOOKS, ROOT
from PIL import Image

sys.path.append(str(ROOT / "docs/site"))
import api  # noqa: E402
import refresh  # noqa: E402
import render  # noqa: E402
from contents import LISTED, SLOW  # noqa: E402

EVERY = [path for path in NOTEBOOKS.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts]
MOST_BYTES, MOST_BYTES_IN_ALL = 400_000, 4_000_000
SHOWN = {"image/png", "image/svg+xml", "text/html", "text/latex", "text/markdown", "text/plain"}
FLEETING = r"/(tmp|home|root|Users|var/folders)/|\b[A-Z]:\\\\|<audio|%\||it/s|clips a second"


def outputs(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return [output for cell in cells for output in cell.get("outputs", ())]


def kinds(path):
    return {kind for output in outputs(path) for kind in output.get("data", ())}


def test_the_tour_and_the_methods_have_stored_pictures():
    pictured = [path for path in LISTED if "image/png" in kinds(path)]
    tabled = [path for path in LISTED if kinds(path) & {"text/html", "text/markdown"}]
    assert [path.name for path in LISTED if path not in pictured + tabled + SLOW] == []
    assert NOTEBOOKS / "index.ipynb" in pictured and len(pictured) > 20


def test_only_the_listed_notebooks_store_outputs():
    assert len(set(LISTED)) == len(LISTED) and set(LISTED) <= set(EVERY)
    assert [path.name for path in EVERY if path not in LISTED and outputs(path)] == []


def test_stored_outputs_are_small_and_portable():
    sizes = {path.name: len(json.dumps(outputs(path))) for path in LISTED}
    assert max(sizes.values()) <= MOST_BYTES and sum(sizes.values()) <= MOST_BYTES_IN_ALL, sizes
    for path in LISTED:
        assert kinds(path) <= SHOWN and "widget-state" not in path.read_text("utf-8"), path
        for output in outputs(path):
            assert output["output_type"] != "error" and output.get("name") != "stderr", path
            output.get("data", {}).pop("image/png", None)
            text = json.dumps(output)
            assert not re.search(FLEETING, text) and str(ROOT) not in text, path


def test_a_refresh_keeps_only_what_lasts():
    Image.new("RGB", (1700, 200), "white").save(file := io.BytesIO(), "png")
    shown = [
        {"image/png": base64.b64encode(file.getvalue()).decode(), "text/plain": ["<Figure>"]},
        {"application/vnd.jupyter.widget-view+json": {}, "text/plain": ["ClipView()"]},
        {"text/html": ["<audio controls>\n", "</audio>"], "text/plain": ["<Audio>"]},
        {"text/plain": ["[<matplotlib.lines.Line2D at 0x1>]"]},
        {"text/html": ['<p>0.5</p><p class="a">Saved in /tmp/run</p>']},
    ]
    streams = [{"name": "stderr", "text": ["50%|"]}, {"name": "stdout", "text": ["0.5"]}]
    printed, picture, report = refresh.stored(streams + [{"data": data} for data in shown])
    assert printed == streams[1] and report["data"] == {"text/html": "<p>0.5</p>"}
    image = Image.open(io.BytesIO(base64.b64decode(picture["data"]["image/png"])))
    assert (image.mode, image.size) == ("P", (850, 100))
    assert image.convert("RGB").getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_the_links_of_a_page_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert (target := page.parent / file if file else page).exists()
        titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if heading else [""]
        assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_site_finds_its_broken_links(tmp_path):
    links = ["b.html", "b.html#here", "https://example.org", "b.html#gone", "c.ipynb"]
    (tmp_path / "a.html").write_text("".join(f'<a href="{link}"></a>' for link in links))
    (tmp_path / "b.html").write_text('<h2 id="here"></h2><img src="gone.png">')
    broken = {"a.html: b.html#gone", "a.html: c.ipynb", "b.html: gone.png"}
    assert set(render.broken_links(tmp_path)) == broken


def test_the_api_has_public_signatures_and_docstrings():
    source = (
        'class A(B):\n x: int = 1\n def f(self, y=2):\n  "Adds."\n  return 3\ndef _hidden(): ...'
    )
    page = api.module_section("sed_nb.m", source, "m.ipynb")
    assert "class A(B):\n    x: int = 1\n" in page and "def f(self, y=2)\n```\n\nAdds." in page
    assert "{#sed_nb-m-A-f}" in page and "return" not in page and "_hidden" not in page


def test_the_site_holds_every_notebook_and_module(tmp_path):
    render.stage(tmp_path)
    sidebar = (tmp_path / "_quarto.yml").read_text()
    for path in [*EVERY, *ROOT.glob("docs/*.md")]:
        assert sidebar.count(f"- {path.relative_to(ROOT).as_posix()}\n") == 1, path
    pooling = (tmp_path / "nbs/models/pooling.ipynb").read_text("utf-8")
    assert "class Pooling" in pooling and "#| export" not in pooling
    assert "This tour" in (tmp_path / "nbs/index.ipynb").read_text("utf-8")  # under its title
    assert "{#sed_nb-models-pooling-Pooling}" in (tmp_path / "api/sed_nb.models.md").read_text(
        "utf-8"
    )
