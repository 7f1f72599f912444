"""Rule tables: a weight from 0 to 1 for each class and body part."""

from __future__ import annotations

import logging
import os
import pathlib
import urllib.parse
from typing import TYPE_CHECKING

import numpy as np

from tfds_hicodet import hico
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike, write_atomically
from tfds_hicodet.lookup import unknown_class
from tfds_hicodet.names import hint, normalise
from tfds_hicodet.spreadsheets import Sheet, read_sheet, text_cell

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from jaxtyping import Bool, Float

    from tfds_hicodet.vocabulary import Vocabulary

ANY_OBJECT = "*"
MAX_BYTES = 64 << 20
PAPER_URL = (
    "https://raw.githubusercontent.com/JamesZhutheThird/Rb-PaStaNet/"
    "2f42841621d4a83b1186a6e9bb1f96d8e05e5ae6/Weights/"
)
PAPER_FILES = {
    "paper_decimal": (
        "rule_power(DEC).txt",
        "cef76f2e68d746b7941ba9b695dd90732f1bc38050bab4f0433c0b5e9f8e8000",
    ),
    "paper_boolean": (
        "rule_power(BOOL).txt",
        "7928eb4bc80d35102898c62c1810704c8cf7ce168e9b0504364befdbf7575dfe",
    ),
}
NAMES = ("none", "body_parts", *PAPER_FILES)
BODY_PARTS = pathlib.Path(__file__).with_name("tables") / "body_parts.csv"


def load_table(
    file_or_name: PathLike, vocabulary: Vocabulary
) -> Float[np.ndarray, "classes parts"]:
    """A class takes its own row, or else its verb's `*` row, or else all ones."""
    return table_and_gaps(file_or_name, vocabulary)[0]


def table_and_gaps(
    file_or_name: PathLike, vocabulary: Vocabulary
) -> tuple[Float[np.ndarray, "classes parts"], Bool[np.ndarray, " classes"]]:
    """Also which classes the file has no row for."""
    rules = {} if file_or_name == "none" else _read_rules(file_or_name, vocabulary)
    rows = [rules.get(name, rules.get((name[0], ANY_OBJECT))) for name in vocabulary.class_names]
    table = [np.ones(len(PARTS)) if row is None else row for row in rows]
    return np.array(table, np.float32), np.array([row is None for row in rows])


def has_rule(table: Float[np.ndarray, "classes parts"]) -> Bool[np.ndarray, " classes"]:
    return (table != 1).any(axis=1)


def write_table(
    path: PathLike, table: Float[np.ndarray, "classes parts"], vocabulary: Vocabulary
) -> None:
    rows = zip(vocabulary.class_names, table.astype(np.float32), strict=True)
    _write_rows(
        path,
        ((names, [np.format_float_positional(w, trim="-") for w in row]) for names, row in rows),
    )


def write_template(path: PathLike, vocabulary: Vocabulary) -> None:
    """Blank rows to fill in: each verb's `*` row, then its classes."""
    _write_rows(path, ((names, [""] * len(PARTS)) for names in sorted(_row_names(vocabulary))))


def read_weights(sheet: Sheet) -> Float[np.ndarray, "rows parts"]:
    """Checks the part columns. A row that was left wholly blank is all NaN."""
    weights = sheet.numbers(PARTS)
    blank = sheet.blank(PARTS)[:, None]
    for row, part in np.argwhere(~((weights >= 0) & (weights <= 1) | blank)):
        value = "empty or NaN" if np.isnan(weights[row, part]) else f"{weights[row, part]:g}"
        raise sheet.error(row, f"{PARTS[part]} is {value}. Give a weight from 0 to 1.")
    return weights


def refuse_duplicates(sheet: Sheet, names: Sequence[tuple[str, ...]]) -> None:
    first_rows: dict[tuple[str, ...], int] = {}
    for row, name in enumerate(names):
        if (first := first_rows.setdefault(name, row)) != row:
            problem = f"{' '.join(name)!r} is a duplicate of row {sheet.lines[first]}. Keep one."
            raise sheet.error(row, problem)


def _read_rules(
    file_or_name: PathLike, vocabulary: Vocabulary
) -> dict[tuple[str, str], np.ndarray]:
    sheet = _read_sheet(_locate(file_or_name))
    weights = read_weights(sheet)
    if np.isnan(weights).all():
        raise InputError(f"{sheet.path} has no weights. Fill some in, or use the table 'none'.")
    if "verb" not in sheet.table.column_names:
        names = hico.vocabulary().class_names
        if len(weights) != len(names):
            raise InputError(
                f"{sheet.path} has {len(weights)} rows, and a table without class names "
                f"needs {len(names)}, one for each HICO-DET class. Correct it, or add names."
            )
    else:
        names = _names_in(sheet)
        _check_names(sheet, names, vocabulary, warn=file_or_name not in NAMES)
    return {name: row for name, row in zip(names, weights, strict=True) if not np.isnan(row[0])}


def _locate(file_or_name: PathLike) -> PathLike:
    if file_or_name == "body_parts":
        return BODY_PARTS
    if isinstance(file_or_name, str) and file_or_name in PAPER_FILES:
        from tfds_hicodet.downloads import fetch

        name, sha256 = PAPER_FILES[file_or_name]
        return fetch(PAPER_URL + urllib.parse.quote(name), sha256)
    if not os.path.exists(name := os.fspath(file_or_name)):
        raise InputError(
            f"there is no rule table {name!r}{hint(name, NAMES)}. "
            f"Give a CSV file or one of {', '.join(NAMES)}."
        )
    return file_or_name


def _read_sheet(path: PathLike) -> Sheet:
    return read_sheet(path, ("verb", "object"), PARTS, headerless=True, max_bytes=MAX_BYTES)


def _names_in(sheet: Sheet) -> list[tuple[str, str]]:
    cells = zip(sheet.cells("verb"), sheet.cells("object"), strict=True)
    return [(normalise(verb), normalise(thing)) for verb, thing in cells]


def _row_names(vocabulary: Vocabulary) -> set[tuple[str, str]]:
    return {*vocabulary.class_names, *((verb, ANY_OBJECT) for verb in vocabulary.verbs)}


def _check_names(
    sheet: Sheet, names: list[tuple[str, str]], vocabulary: Vocabulary, *, warn: bool
) -> None:
    """A row of HICO-DET or of the shipped table is no misspelling, so it may go unused."""
    own = _row_names(vocabulary)
    if unused := [row for row, name in enumerate(names) if name not in own]:
        well_known = _row_names(hico.vocabulary()) | set(_names_in(_read_sheet(BODY_PARTS)))
        for row in unused:
            if names[row] not in well_known:
                raise sheet.error(row, unknown_class(names[row], sorted(own)))
        if warn:
            message = "%s: rows for classes that this dataset lacks go unused: %d, such as %r"
            logging.getLogger(__name__).warning(
                message, sheet.path, len(unused), " ".join(names[unused[0]])
            )
    refuse_duplicates(sheet, names)


def _write_rows(path: PathLike, rows: Iterable[tuple[tuple[str, str], list[str]]]) -> None:
    lines = [("verb", "object", *PARTS), *((*map(text_cell, names), *row) for names, row in rows)]
    write_atomically(path, "".join(",".join(line) + "\n" for line in lines).encode())
