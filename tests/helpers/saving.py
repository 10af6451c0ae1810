"""The ways in which people, spreadsheets and pandas save a table."""

import csv
import io
import unicodedata


def _render(rows, delimiter, quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=quoting).writerows(rows)
    return text.getvalue()


def _decimal_comma(cell):
    return cell.replace(".", ",") if cell.replace(".", "").isdigit() else cell


WAYS = [
    "clean",
    "utf-8-sig",
    "utf-16",
    "cp1252",
    "crlf",
    "cr",
    "semicolons",
    "decimal commas",
    "index",
    "reordered",
    "upper case",
    "title",
    "blank rows",
    "spaces",
    "decomposed accents",
    "quoted",
    "fenced",
    "no last newline",
    "utf-16+crlf+semicolons+index+reordered+upper case+title+blank rows+spaces",
]


def save(path, rows, delimiter, way="clean", header=True):
    """Write `rows` of text in one of the `WAYS`, or in several joined by `+`."""
    ways = way.split("+")
    if "semicolons" in ways or "decimal commas" in ways:
        delimiter = ";" if "semicolons" in ways else delimiter
        rows = [[_decimal_comma(cell) for cell in row] for row in rows]
    if header and "reordered" in ways:
        rows = [row[::-1] for row in rows]
    if header and "upper case" in ways:
        rows = [[cell.upper() for cell in rows[0]], *rows[1:]]
    if "index" in ways:
        rows = [[str(n) if n >= 0 else "", *row] for n, row in enumerate(rows, -header)]
    if "spaces" in ways:
        rows = [[f" {cell}  " for cell in row] for row in rows]
    if "blank rows" in ways:
        rows = [line for row in rows for line in ([], row, [""] * len(row))]
    if "title" in ways:
        rows = [["Garden labels, May 2024"], *rows]
    text = _render(rows, delimiter, csv.QUOTE_ALL if "quoted" in ways else csv.QUOTE_MINIMAL)
    if "fenced" in ways:
        text = f"```csv\n{text}```\n"
    if "decomposed accents" in ways:
        text = unicodedata.normalize("NFD", text)
    if "no last newline" in ways:
        text = text.removesuffix("\n")
    text = text.replace("\n", "\r\n" if "crlf" in ways else "\r" if "cr" in ways else "\n")
    encoding = next((name for name in ("utf-8-sig", "utf-16", "cp1252") if name in ways), "utf-8")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path
