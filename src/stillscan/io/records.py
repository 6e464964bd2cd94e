"""The CSV and JSON files in which stillscan keeps its results."""

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stillscan import __version__
from stillscan.io.atomic import write_text


def stamp(task: str) -> dict[str, Any]:
    """The first keys of a result, which say what wrote it and in which layout."""
    return {"product": "stillscan", "version": __version__, "format_version": 1, "task": task}


def read_result(folder: Path) -> dict[str, Any] | None:
    """The ``result.json`` in a folder, if stillscan wrote it."""
    with suppress(OSError, ValueError):
        result = json.loads((folder / "result.json").read_bytes())
        if isinstance(result, dict) and result.get("product") == "stillscan":
            return result
    return None


def _as_text(value: Any) -> Any:
    """Keeps a spreadsheet from running a file name as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Writes a table whose columns are the rows' keys. The file appears whole."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(column for row in rows for column in row)))
    writer.writerow({column: _as_text(column) for column in writer.fieldnames})
    writer.writerows({column: _as_text(value) for column, value in row.items()} for row in rows)
    write_text(path, text.getvalue())


def plain(value: Any) -> Any:
    """The value as strict JSON holds it: arrays become lists, paths text, and NaN and infinity None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def write_json(path: Path, value: Any) -> None:
    """Writes strict JSON. The file appears whole."""
    write_text(path, json.dumps(plain(value), indent=2, ensure_ascii=False) + "\n")
