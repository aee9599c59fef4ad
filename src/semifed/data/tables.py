"""Sheets as rows of text: reading CSV, TSV and xlsx, and writing them so that text stays text."""

import csv
import fnmatch
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import charset_normalizer

from semifed.core.errors import SemifedError
from semifed.core.files import replacing
from semifed.data.catalogue import MAX_IMAGES

SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_SHEET_BYTES = 256 * 10**6
MAX_COLUMNS = 256
DELIMITERS = ",;\t|"
# A spreadsheet takes a cell that starts with one of these for a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
END_OF_WORKSHEET_ROW = re.compile(rb"</(?:\w+:)?row>")
PREDICTION_COLUMNS = ("path", "label", "confidence")

Cell = str | int | float


class Reading:
    """One way to read a file as rows: with one delimiter, or as one worksheet."""

    def __init__(
        self, path: Path, rows: Iterator[Sequence[str]], delimiter: str | None = None
    ) -> None:
        self.path, self._rows, self.delimiter = path, rows, delimiter

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Rows that are not empty, each with the number that a spreadsheet shows beside it."""
        number = 0
        try:
            for number, row in enumerate(self._rows, 1):
                _refuse_if_long(number, self.path)
                if any(cells := [_unescape(cell.strip()) for cell in row[:MAX_COLUMNS]]):
                    yield number, cells
        except csv.Error as error:
            raise SemifedError(
                f"Row {number + 1} of '{self.path}' cannot be read ({error}). Look for a "
                "stray quote."
            ) from None


def _unescape(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def _escape(cell: Cell) -> Cell:
    return (
        f"'{cell}"
        if isinstance(cell, str) and cell.lstrip("' ").startswith(FORMULA_STARTS)
        else cell
    )


def _refuse_if_large(size: int, path: Path) -> None:
    if size > MAX_SHEET_BYTES:
        raise SemifedError(
            f"'{path}' is past the limit of {MAX_SHEET_BYTES // 10**6} MB for a sheet."
        )


def _refuse_if_long(rows: int, path: Path) -> None:
    if rows > MAX_IMAGES:
        raise SemifedError(f"'{path}' has more than the limit of {MAX_IMAGES:,} rows.")


def readings(path: Path, encoding: str | None = None) -> list[Reading]:
    """Every way to read `path`. The right one is that whose cells name the images."""
    _refuse_if_large(path.stat().st_size, path)
    if path.suffix.lower() == ".xlsx":
        return _worksheets(path)
    lines = io.StringIO(_decode(path, encoding).removeprefix("\ufeff"), newline="").readlines()
    # Before any row is looked up, which is slow. A line that ends inside quotes ends no row.
    quotes = itertools.accumulate(line.count('"') for line in lines)
    _refuse_if_long(sum(count % 2 == 0 for count in quotes), path)
    return [
        Reading(path, csv.reader(lines, delimiter=d, skipinitialspace=True, strict=True), d)
        for d in DELIMITERS
    ]


def _decode(path: Path, encoding: str | None) -> str:
    raw = path.read_bytes()
    if encoding:
        try:
            return raw.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise SemifedError(
                f"Cannot read '{path}' with --encoding {encoding}: {error}."
            ) from None
    best = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if best is None:
        raise SemifedError(
            f"'{path}' is not UTF-8, UTF-16 or Windows-1252 text. Name its encoding with "
            "--encoding."
        )
    return str(best)


def _worksheets(path: Path) -> list[Reading]:
    import openpyxl

    def text(value: object) -> str:
        return "" if value is None else str(value)

    try:
        with zipfile.ZipFile(path) as archive:
            _refuse_if_large(sum(entry.file_size for entry in archive.infolist()), path)
            # Before openpyxl, which is slow to reach the limit.
            for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
                _refuse_if_long(len(END_OF_WORKSHEET_ROW.findall(archive.read(name))), path)
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            tables = []
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs record a wrong size.
                rows = itertools.islice(sheet.iter_rows(values_only=True), MAX_IMAGES + 1)
                tables.append([[text(value) for value in row[:MAX_COLUMNS]] for row in rows])
    except SemifedError:
        raise
    except Exception as error:  # A damaged workbook fails in the zip, the XML or openpyxl.
        raise SemifedError(f"Cannot read '{path}' as an xlsx workbook: {error}.") from None
    return [Reading(path, iter(table)) for table in tables]


def check_sheet_name(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise SemifedError(
            f"The name '{path}' must end in {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}."
        )


def write_csv(stream: io.TextIOBase, rows: Iterable[Sequence[Cell]], delimiter: str = ",") -> None:
    csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows(
        map(_escape, row) for row in rows
    )


def write_sheet(path: Path, rows: Iterable[Sequence[Cell]], *, for_people: bool = False) -> None:
    """Streamed, and whole or not at all. `for_people` adds the mark that tells Excel of UTF-8."""
    with replacing(path) as scratch:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(scratch, rows)
        else:
            encoding = "utf-8-sig" if for_people else "utf-8"
            with scratch.open("w", encoding=encoding, errors="replace", newline="") as stream:
                write_csv(stream, rows, "\t" if path.suffix.lower() == ".tsv" else ",")


def _write_workbook(path: Path, rows: Iterable[Sequence[Cell]]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("images")

    def typed(value: Cell) -> object:
        if not isinstance(value, str):
            return value
        if value.startswith("'"):
            value = str(_escape(value))
        cell = WriteOnlyCell(
            sheet, ILLEGAL_CHARACTERS_RE.sub("?", value.encode(errors="replace").decode())
        )
        # Text in the file and as typed, so that 007 keeps its zeros and =1+1 is no formula.
        cell.data_type, cell.number_format = "s", "@"
        return cell

    for row in rows:
        sheet.append([typed(value) for value in row])
    workbook.save(path)
