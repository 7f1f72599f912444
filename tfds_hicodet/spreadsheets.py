"""Reads CSV files as people and spreadsheets save them, and writes cells that stay text."""

from __future__ import annotations

import csv
import dataclasses
import io
import os
import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tfds_hicodet.errors import InputError
from tfds_hicodet.names import hint, normalise

if TYPE_CHECKING:
    from collections.abc import Sequence

    from jaxtyping import Bool, Float, Int

    from tfds_hicodet.files import PathLike

MAX_BYTES = 32 << 30
HEADER_WITHIN_LINES = 100
_HEAD_BYTES = 1 << 16
_DELIMITERS = ",;\t|"
_FORMULA = r"'*[=+\-@\t\r]"
_ESCAPE = re.compile(f"^'(?={_FORMULA})")
_NUMBER = r"(?i)^[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
_COULD_BE_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"


class MissingColumn(InputError):
    pass


@dataclasses.dataclass(frozen=True)
class Sheet:
    """The rows that are not blank. `lines` numbers them as a spreadsheet does."""

    path: PathLike
    table: pa.Table
    lines: Int[np.ndarray, " rows"]
    header: Sequence[str]  # with the columns that were not read

    def text(self, column: str) -> tuple[list[str], Int[np.ndarray, " rows"]]:
        """The column's spellings, and which of them each row has."""
        cells = self.table[column].combine_chunks()
        spellings = [_ESCAPE.sub("", cell.strip()) for cell in cells.dictionary.to_pylist()]
        return spellings, cells.indices.to_numpy()

    def cells(self, column: str) -> list[str]:
        spellings, codes = self.text(column)
        return [spellings[code] for code in codes]

    def numbers(self, columns: Sequence[str]) -> Float[np.ndarray, "rows columns"]:
        """An empty cell is NaN."""
        return np.stack([self.table[column].to_numpy() for column in columns], axis=1)

    def blank(self, numbers: Sequence[str]) -> Bool[np.ndarray, " rows"]:
        """Where all of these number columns are empty."""
        return np.all([self.table[column].is_null().to_numpy() for column in numbers], axis=0)

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, row {self.lines[row]}: {problem}")


class _Layout(NamedTuple):
    offset: int  # the bytes above the first data row
    first_line: int
    delimiter: str
    columns: list[str]
    short_rows: bool = False


def read_sheet(
    path: PathLike,
    text: Sequence[str],
    numbers: Sequence[str],
    *,
    optional: Sequence[str] = (),
    optional_numbers: Sequence[str] = (),
    headerless: bool = False,
    short_rows: bool = False,
    max_bytes: int = MAX_BYTES,
) -> Sheet:
    """Reads the named columns of a UTF-8 file, which may be compressed (.gz, .bz2, .zst).

    With `headerless`, a file of the number columns alone is read too; its sheet has no text.
    Optional columns may be missing. With `short_rows`, a row may omit its last, empty cells.
    """
    if not os.path.isfile(path):
        raise InputError(f"cannot read {path}: there is no such file. Check the path.")
    if os.path.getsize(path) > max_bytes:
        raise InputError(f"{path} is over {max_bytes >> 20:,} MB, the limit for such a file.")
    try:
        layout = _find_layout(path, text, numbers, headerless)._replace(short_rows=short_rows)
        text = [name for name in (*text, *optional) if name in layout.columns]
        numbers = [name for name in (*numbers, *optional_numbers) if name in layout.columns]
        if twice := [name for name in (*text, *numbers) if layout.columns.count(name) > 1]:
            raise InputError(f"{path} has two {twice[0]!r} columns. Remove one.")
        types = dict.fromkeys(text, pa.dictionary(pa.int32(), pa.string()))
        try:
            sheet = _parse(path, layout, types | dict.fromkeys(numbers, pa.float64()), clean=True)
        except pa.ArrowInvalid:
            sheet = _parse(path, layout, types | dict.fromkeys(numbers, pa.string()), clean=False)
            columns = {name: sheet.table[name] for name in text}
            columns |= {name: _spelled_numbers(sheet, name) for name in numbers}
            sheet = dataclasses.replace(sheet, table=pa.table(columns))
    except (pa.ArrowInvalid, OSError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}. Save it again as UTF-8 CSV.") from None
    return _without_blank_rows(sheet, text, numbers)


def text_cell(text: str) -> str:
    """`text` as a CSV cell that no spreadsheet runs as a formula. `read_sheet` undoes it."""
    if re.match(_FORMULA, text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search('[",;\t\r\n]', text) else text


def _find_layout(
    path: PathLike, text: Sequence[str], numbers: Sequence[str], headerless: bool
) -> _Layout:
    with pa.input_stream(os.fspath(path)) as stream:
        lines = stream.read(_HEAD_BYTES).splitlines(keepends=True)[:HEADER_WITHIN_LINES]
    wanted = [*text, *numbers]
    offset = 0
    closest: list[str] = []
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS:
            decoded = line.decode("utf-8-sig", "replace")
            cells = next(csv.reader([decoded], delimiter=delimiter, skipinitialspace=True), [])
            names = [normalise(cell) for cell in cells]
            if all(name in names for name in wanted):
                return _Layout(offset + len(line), number + 1, delimiter, names)
            if headerless and not closest:
                if sorted(filter(None, names)) == sorted(numbers):
                    return _Layout(offset + len(line), number + 1, delimiter, names)
                if columns := _bare_columns(cells, numbers):
                    return _Layout(offset, number, delimiter, columns)
            if len(set(names) & set(wanted)) > max(1, len(set(closest) & set(wanted))):
                closest = names
        offset += len(line)
    header = ",".join(wanted)
    if not closest:
        raise MissingColumn(
            f"{path} has no header row. Save it as UTF-8 CSV that starts with {header}"
        )
    missing = next(name for name in wanted if name not in closest)
    near = hint(missing, set(closest) - set(wanted)).replace("did you mean", "it has")
    raise MissingColumn(
        f"{path} has no {missing!r} column{near.replace('?', '')}. It needs {header}"
    )


def _bare_columns(cells: Sequence[str], numbers: Sequence[str]) -> list[str] | None:
    """Names the cells of a row of bare numbers. A faulty cell or two does not make it a title."""
    numeric = [bool(re.match(_NUMBER, cell.strip())) for cell in cells]
    if len(cells) == len(numbers) and sum(numeric) >= len(numbers) - 2:
        return list(numbers)
    if sum(numeric) == len(numbers) == sum(bool(cell.strip()) for cell in cells):
        names = iter(numbers)
        return [next(names) if filled else "" for filled in numeric]
    return None


def _parse(path: PathLike, layout: _Layout, types: dict[str, pa.DataType], *, clean: bool) -> Sheet:
    """A `clean` parse uses every core, but cannot tell which row is at fault."""
    skipped, ragged = [], []

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(layout.delimiter, "").strip():
            ragged.append(row)
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    names = [name if name in types else f"#{i}" for i, name in enumerate(layout.columns)]
    with pa.input_stream(os.fspath(path)) as stream:
        stream.read(layout.offset)
        source = stream
        if not clean:  # PyArrow cannot hand a row that is not UTF-8 to the handler
            decoded = stream.read().decode(errors="replace")
            decoded = _padded(decoded, layout) if layout.short_rows else decoded
            source = pa.BufferReader(pa.scalar(decoded, pa.large_string()).as_buffer())
        try:
            table = pyarrow.csv.read_csv(
                source,
                pyarrow.csv.ReadOptions(column_names=names, use_threads=clean),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,  # they count in row numbers
                    invalid_row_handler=None if clean else skip_if_blank,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=[""]
                ),
            )
        except pa.ArrowInvalid as error:
            if ragged:
                row = ragged[0]
                raise InputError(
                    f"{path}, row {layout.first_line + row.number - 1}: {row.text[:80]!r} has "
                    f"{row.actual_columns} cells, not {row.expected_columns}. Correct or remove it."
                ) from None
            if "Empty CSV file" not in str(error):
                raise
            table = pa.schema(types).empty_table()
    lines = np.delete(np.arange(len(table) + len(skipped)), skipped) + layout.first_line
    return Sheet(path, table, lines, layout.columns)


def _padded(text: str, layout: _Layout) -> str:
    rows = csv.reader(io.StringIO(text, ""), delimiter=layout.delimiter, skipinitialspace=True)
    writer = csv.writer(output := io.StringIO(), delimiter=layout.delimiter)
    writer.writerows(row + [""] * (len(layout.columns) - len(row)) for row in rows)
    return output.getvalue()


def _spelled_numbers(sheet: Sheet, column: str) -> pa.ChunkedArray:
    """Converts cells that the plain parser refused: padded, or with decimal commas."""
    import pyarrow.compute as pc  # slow to import, and clean files never need it

    def refuse(faulty: pa.ChunkedArray, problem: str) -> None:
        if (row := pc.index(faulty, True).as_py()) >= 0:
            raise sheet.error(row, f"{column} is {cells[row].as_py()[:40]!r}, {problem}")

    cells = pc.utf8_trim_whitespace(pc.utf8_normalize(sheet.table[column], "NFKC"))
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    refuse(pc.invert(pc.match_substring_regex(cells, _NUMBER)), "not a number. Write it as 0.25.")
    commas = pc.match_substring(cells, ",")
    if pc.any(commas).as_py():
        advice = "Use one decimal mark and no thousands separator."
        if pc.any(pc.match_substring(cells, ".")).as_py():
            refuse(commas, f"but other rows have a point. {advice}")
        doubtful = pc.match_substring_regex(cells, _COULD_BE_THOUSANDS)
        if doubtful.equals(commas):
            refuse(doubtful, f"where the comma could mark thousands or decimals. {advice}")
    return pc.replace_substring(cells, ",", ".").cast(pa.float64())


def _without_blank_rows(sheet: Sheet, text: Sequence[str], numbers: Sequence[str]) -> Sheet:
    if numbers and not sheet.table[numbers[0]].null_count:
        return sheet
    filled = ~sheet.blank(numbers) if numbers else np.zeros(len(sheet.lines), bool)
    for column in text:
        spellings, codes = sheet.text(column)
        filled |= np.array([bool(spelling) for spelling in spellings], bool)[codes]
    return dataclasses.replace(sheet, table=sheet.table.filter(filled), lines=sheet.lines[filled])
