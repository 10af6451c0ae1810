"""Run the notebooks of contents.toml, and store their outputs: small, seeded and portable."""

import argparse
import base64
import io
import json
import multiprocessing
import os
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path
from typing import Any

from contents import LISTED, ROOT, SLOW
from execnb.shell import CaptureShell
from fastcore.nbio import read_nb, write_nb
from nbdev.clean import clean_nb
from PIL import Image

Output = dict[str, Any]

SEED = "import random, numpy, torch; random.seed(0); numpy.random.seed(0); torch.manual_seed(0)"
PRELOADED = ["torch", "torchaudio", "pandas", "scipy.signal", "scipy.stats", "execnb.shell"]
WIDEST = 850  # pixels: GitHub's column
# Players, and the lines of a report that give its speed and its folder.
FLEETING = re.compile(r"<audio.*?</audio>|<p[^>]*>(Trained at|Saved in) [^<]*</p>", re.S)
ARTIST = re.compile(r"<matplotlib\.|<Axes|\bText\(|<IPython\.|<Figure ")


def palette_png(encoded: str) -> str:
    """A base64 PNG, at most `WIDEST` pixels wide and in 256 colours."""
    image = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image.thumbnail((WIDEST, image.height), Image.Resampling.LANCZOS)
    image = image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    image.save(file := io.BytesIO(), "png", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def _lasting(data: Output) -> Output:
    """The richest form of a displayed value that GitHub shows, if it has one."""
    if "image/png" in data:
        return {"image/png": palette_png(data["image/png"])}
    for kind in ("image/svg+xml", "text/markdown", "text/html", "text/latex"):
        if kind in data:
            text = FLEETING.sub("", "".join(data[kind]))
            return {kind: text} if text.strip() else {}
    text = "".join(data.get("text/plain", ""))
    widget = "application/vnd.jupyter.widget-view+json" in data
    return {} if widget or not text or ARTIST.search(text) else {"text/plain": text}


def stored(outputs: list[Output]) -> list[Output]:
    """What is kept of a cell's outputs. Progress goes to standard error, which is not."""
    kept = [output for output in outputs if output.get("name") == "stdout"]
    shown = (output | {"data": _lasting(output["data"])} for output in outputs if "data" in output)
    return kept + [output for output in shown if output["data"]]


def refresh(path: Path) -> None:
    """Run a notebook in an empty folder and save its outputs. Needs a process of its own."""
    notebook, shell = read_nb(path), CaptureShell(mpl_format="png")
    places = [f"{place}{os.sep}" for place in (tempfile.gettempdir(), Path.home(), ROOT)]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["SED_NB_CACHE"] = str(Path(scratch, "cache"))
        shell.run(f"exec({SEED!r}, {{}})")
        for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
            outputs, where = shell.run(cell.source), f"cell {cell.idx_ + 1}"
            if shell.exc:
                raise RuntimeError(f"{where} raised {shell.exc!r}")
            cell["outputs"] = stored(outputs)
            text = json.dumps([o for o in cell["outputs"] if "image/png" not in o.get("data", ())])
            if found := [place for place in places if place in text]:
                raise RuntimeError(f"{where} shows a path under {found[0]}")
    clean_nb(notebook, allowed_cell_metadata_keys=["tags"])
    write_nb(notebook, path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="default: all but the slow ones")
    parser.add_argument("--workers", type=int, help="notebooks at a time; default: one to a core")
    options = parser.parse_args()
    paths = [path.resolve() for path in options.notebooks] or [p for p in LISTED if p not in SLOW]
    if strangers := [path for path in paths if path not in LISTED]:
        parser.error(f"{strangers[0]} is not in docs/site/contents.toml")

    os.environ["OMP_NUM_THREADS"] = "1"  # results repeat only with the same number of threads
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with ProcessPoolExecutor(options.workers, context, max_tasks_per_child=1) as pool:
        jobs = {path: pool.submit(refresh, path) for path in paths}
        for path, job in jobs.items():
            error, size = job.exception(), path.stat().st_size
            result = f"FAILED, {error}" if error else f"{size / 1000:.0f} kB"
            print(f"{path.relative_to(ROOT)}: {result}", flush=True)
    return int(any(job.exception() for job in jobs.values()))


if __name__ == "__main__":
    sys.exit(main())
