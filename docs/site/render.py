"""Build the documentation site into build/site, from the manual and the notebooks as they are."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml
from api import anchor, module_section
from bs4 import BeautifulSoup
from contents import HERE, LISTED, PARTS, ROOT
from fastcore.nbio import mk_cell, read_nb, write_nb
from nbdev.export import ExportModuleProc
from nbdev.frontmatter import FrontmatterProc
from nbdev.process import NBProcessor
from nbdev.processors import hide_, populate_language

SITE = ROOT / "build/site"


def _name(path: Path) -> str:
    return path.relative_to(ROOT).as_posix()


def stage_manual(project: Path) -> list[str]:
    """Copy the manual, and return its pages in the order in which the README's table has them."""
    shutil.copytree(ROOT / "docs", project / "docs")
    shutil.copy(ROOT / "CHANGELOG.md", project)
    readme = shutil.copy(ROOT / "README.md", project / "index.md").read_text("utf-8")
    for page in project.rglob("*.md"):
        text = re.sub(r"\A# (.*)", r"---\ntitle: \1\n---", page.read_text("utf-8"))
        page.write_text(text.replace(r"`\|`", "`|`"), "utf-8")  # only GitHub needs that escape
    return [*re.findall(r"^\| \[.*?\]\((docs/\w+\.md)\)", readme, re.M), "CHANGELOG.md"]


def stage_notebook(path: Path, project: Path, api: dict[str, list[str]]) -> None:
    """Copy a notebook without nbdev's directives, and add its module to a page of the `api`."""
    exports, target = ExportModuleProc(), project / _name(path)
    procs = [FrontmatterProc, populate_language, hide_, exports]
    notebook = read_nb(path)
    first = next(cell for cell in notebook.cells if cell.cell_type == "markdown")
    _, heading, introduction = re.split(r"\A(# .*(?:\s*^>.*)?)", first.source, flags=re.M)
    # nbdev reads a title and a summary from this cell, and drops whatever else it holds.
    notebook.cells[first.idx_ : first.idx_ + 1] = [
        mk_cell(text.strip(), "markdown") for text in (heading, introduction)
    ]
    NBProcessor(nb=notebook, procs=procs, process=True)
    if module := getattr(exports, "default_exp", None):
        source = (ROOT / "sed_nb" / f"{module.replace('.', '/')}.py").read_text("utf-8")
        name = f"sed_nb.{module}".removesuffix(".__init__")
        page = ".".join(name.split(".")[:2])
        api[page].append(module_section(name, source, f"../{_name(path)}"))
        link = f"API: [`{name}`](/api/{page}.md#{anchor(name)})"
        notebook.cells.insert(1, mk_cell(link, "markdown"))
    target.parent.mkdir(parents=True, exist_ok=True)
    write_nb(notebook, target)


def stage(project: Path) -> None:
    """Write a Quarto project in the repository's own layout, so that relative links hold."""
    manual, api = stage_manual(project), defaultdict(list)
    others: dict[str, list[str]] = defaultdict(list)
    for path in sorted(ROOT.glob("nbs/**/*.ipynb")):
        if ".ipynb_checkpoints" not in path.parts:
            stage_notebook(path, project, api)
            if path not in LISTED:
                others[path.relative_to(ROOT / "nbs").parent.as_posix().split("/")[0]] += [
                    _name(path)
                ]
    (project / "api").mkdir()
    for page, sections in api.items():
        text = f"---\ntitle: {page}\n---\n\n" + "\n".join(sorted(sections))
        (project / f"api/{page}.md").write_text(text, "utf-8")

    def section(title: str, contents: list[Any]) -> dict[str, Any]:
        return {"section": title, "contents": contents}

    config = yaml.safe_load((HERE / "quarto.yml").read_text("utf-8"))
    config["website"]["sidebar"]["contents"] = [
        "index.md",
        section("Manual", manual),
        *(section(title, [*map(_name, paths)]) for title, paths in PARTS.items()),
        section("Notebooks to run", others.pop(".")),
        section("The rest of the library", [section(*layer) for layer in others.items()]),
        section("API", [f"api/{page}.md" for page in sorted(api)]),
    ]
    (project / "_quarto.yml").write_text(yaml.safe_dump(config), "utf-8")


def broken_links(site: Path) -> list[str]:
    """The links and pictures of a site that lead to no file of it, or to no heading."""
    ids, links = {}, []
    for page in site.rglob("*.html"):
        tags = BeautifulSoup(page.read_text("utf-8"), "html.parser").find_all()
        ids[page] = {tag.get("id") for tag in tags}
        links += [(page, str(tag.get("href") or tag.get("src") or "")) for tag in tags]
    broken = []
    for page, link in dict.fromkeys(links):
        if not (url := urlsplit(link)).scheme:
            target = Path(os.path.normpath(page.parent / unquote(url.path))) if url.path else page
            if not target.exists() or url.fragment and url.fragment not in ids.get(target, ()):
                broken.append(f"{page.relative_to(site)}: {link}")
    return broken


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    if not (
        quarto := shutil.which("quarto")
        or shutil.which("quarto", path=sysconfig.get_path("scripts"))
    ):
        parser.error("Quarto is not installed. Run: pip install -e '.[site]'")
    with tempfile.TemporaryDirectory() as scratch:
        stage(project := Path(scratch))
        if status := subprocess.run([quarto, "render", project]).returncode:
            return status
        shutil.rmtree(SITE, ignore_errors=True)
        shutil.copytree(project / "_site", SITE)
    broken = broken_links(SITE)
    print(*(f"Broken link in {link}" for link in broken), f"Built {SITE / 'index.html'}", sep="\n")
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main())
