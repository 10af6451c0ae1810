"""The reading order, from contents.toml."""

import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
_LISTS = tomllib.loads((HERE / "contents.toml").read_text("utf-8"))


def _paths(names: list[str]) -> list[Path]:
    return [ROOT / "nbs" / f"{name}.ipynb" for name in names]


PARTS = {title: _paths(names) for title, names in _LISTS["parts"].items()}
LISTED = [path for part in PARTS.values() for path in part]
SLOW = _paths(_LISTS["slow"])
