"""The API's pages, read from the exported modules without importing them."""

import ast
from collections.abc import Iterator
from copy import copy

Definition = ast.FunctionDef | ast.ClassDef


def _public(body: list[ast.stmt]) -> list[Definition]:
    return [node for node in body if isinstance(node, Definition) and not node.name.startswith("_")]


def _signature(node: Definition) -> str:
    """A function without its body; a class with only its fields and its constructor."""
    bare, parts = copy(node), []
    bare.body = []
    for part in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(part, ast.AnnAssign) and not ast.unparse(part).startswith("_"):
            parts.append(ast.unparse(part))
        elif isinstance(part, ast.FunctionDef) and part.name in ("__init__", "__call__"):
            parts.append(_signature(part).replace("\n", "\n    "))
    head = ast.unparse(bare)
    return "\n    ".join([head, *parts]) if parts else head.removesuffix(":")


def anchor(name: str) -> str:
    """The id of a dotted name's heading."""
    return name.replace(".", "-")


def _entries(body: list[ast.stmt], module: str, owner: str = "") -> Iterator[str]:
    for node in {node.name: node for node in _public(body)}.values():
        name = owner + node.name
        yield f"{'####' if owner else '###'} `{name}` {{#{anchor(f'{module}.{name}')}}}"
        yield f"```python\n{_signature(node)}\n```"
        yield ast.get_docstring(node) or ""
        if isinstance(node, ast.ClassDef):
            yield from _entries(node.body, module, f"{name}.")


def module_section(name: str, source: str, notebook: str) -> str:
    """A module's summary, signatures and docstrings as Markdown, with a link to its `notebook`."""
    tree = ast.parse(source)
    summary = f"{ast.get_docstring(tree) or ''} [Notebook]({notebook})"
    heading = f"## {name.split('.', 2)[-1]} {{#{anchor(name)}}}"
    return "\n\n".join([heading, f"`{name}`: {summary}", *_entries(tree.body, name), ""])
