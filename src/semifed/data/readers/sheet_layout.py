"""Which reading, header and columns of a sheet are meant."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from semifed.core.errors import SemifedError, some, unknown
from semifed.data.catalogue import ReadOptions, fold
from semifed.data.readers.file_finder import FileFinder
from semifed.data.tables import Reading, readings

ROWS_TO_JUDGE = 2000
HEADER_WITHIN = 30
IMAGE_HEADERS = (
    "image",
    "images",
    "img",
    "path",
    "file",
    "filename",
    "filepath",
    "imagepath",
    "imagename",
    "imageid",
    "photo",
)
LABEL_HEADERS = ("label", "labels", "class", "classname", "category", "target")
# The columns that `semifed label` adds. None of them is ever taken for the labels unasked.
FOLDER_COLUMN, SPLIT_COLUMN = "image_folder", "split"
PROPOSAL_COLUMNS = ("proposed_label", "confidence", "agreement", "label_next")

Row = tuple[int, list[str]]


class NoImagesNamedError(SemifedError):
    """The sheet is about something else."""


def plain(header: str) -> str:
    """A header without the case, spaces and punctuation in which people differ."""
    return re.sub(r"[\W_]+", "", fold(header))


@dataclass
class Table:
    path: Path
    header: list[str]
    rows: Iterator[Row]
    image_column: int
    delimited: bool

    def column(self, name: str) -> int | None:
        found = [index for index, header in enumerate(self.header) if plain(header) == plain(name)]
        if len(found) > 1:
            raise SemifedError(
                f"'{self.path}' has {len(found)} columns called '{name}'. Rename all but one."
            )
        return found[0] if found else None

    def named_column(self, name: str) -> int:
        index = self.column(name)
        if index is None:
            raise unknown(f"column of '{self.path.name}'", name, filter(None, self.header))
        return index

    def label_column(self, options: ReadOptions) -> int:
        if options.label_column:
            return self.named_column(options.label_column)
        if (index := self.column("label")) is not None:
            return index
        reserved = (
            *PROPOSAL_COLUMNS,
            FOLDER_COLUMN,
            SPLIT_COLUMN,
            options.site_column,
            options.group_column,
        )
        taken = {"", *(plain(name) for name in reserved if name)}
        free = [
            i
            for i, name in enumerate(self.header)
            if i != self.image_column and plain(name) not in taken
        ]
        likely = [index for index in free if plain(self.header[index]) in LABEL_HEADERS]
        if self.column(PROPOSAL_COLUMNS[0]) is None:
            likely = likely or free
        if len(likely) != 1:
            raise SemifedError(
                f"Cannot tell which column of '{self.path}' holds the labels; it has "
                f"{some(list(filter(None, self.header)), 12)}. Name it with --label-column."
            )
        return likely[0]


def cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


class Sheet:
    """The first rows of each reading of a file, from which the right reading is told."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self._readings: list[tuple[Reading, list[Row], Iterator[Row], SemifedError | None]] = []
        for reading in readings(path, encoding):
            rows, start, failure = iter(reading), [], None
            try:
                for row in itertools.islice(rows, ROWS_TO_JUDGE):
                    start.append(row)
            except SemifedError as error:
                failure = error  # Only the wrong delimiter, unless this reading is chosen.
            self._readings.append((reading, start, rows, failure))

    def has_header(self, names: tuple[str, ...]) -> bool:
        tops = (start[:HEADER_WITHIN] for _, start, _, _ in self._readings)
        return any(
            tuple(filter(None, map(plain, cells))) == names for top in tops for _, cells in top
        )

    def image_folder(self) -> Path | None:
        """Where a sheet that `semifed label` wrote says that its images are."""
        for _, start, _, _ in self._readings:
            for place, (_, cells) in enumerate(start[:HEADER_WITHIN]):
                with suppress(ValueError, StopIteration):
                    column = list(map(plain, cells)).index(plain(FOLDER_COLUMN))
                    folder = next(
                        filter(None, (cell(row, column) for _, row in start[place + 1 :]))
                    )
                    return Path(folder.replace("\\", "/"))
        return None

    def table(self, finder: FileFinder, options: ReadOptions) -> Table:
        judged = [(_matches(entry[1], finder), entry) for entry in self._readings]
        matches, (reading, start, rest, failure) = max(
            judged, key=lambda pair: (max(map(_distinct, pair[0]), default=0), len(pair[0]))
        )
        if failure:
            raise failure
        if not any(matches):
            example = f", such as '{start[-1][1][0][:80]}'," if start else ""
            raise NoImagesNamedError(
                f"No cell of '{self.path}'{example} names an image in the data folder. Put the "
                "sheet beside its images, or pass a folder that holds both."
            )
        first_match = min(min(column) for column in matches if column)
        place = _header_place(start[: min(first_match, HEADER_WITHIN)], options)
        header = (
            [f"column {n + 1}" for n in range(len(matches))] if place is None else start[place][1]
        )
        body = itertools.chain(start[0 if place is None else place + 1 :], rest)
        table = Table(self.path, header, body, 0, reading.delimiter is not None)
        table.image_column = _image_column(table, matches, options)
        return table


def _matches(rows: list[Row], finder: FileFinder) -> list[dict[int, int]]:
    """For each column, the image that each of its cells names."""
    columns: list[dict[int, int]] = [
        {} for _ in range(max((len(cells) for _, cells in rows), default=0))
    ]
    for place, (_, cells) in enumerate(rows):
        for column, text in zip(columns, cells, strict=False):
            if text and isinstance(found := finder.find(text), int):
                column[place] = found
    return columns


def _distinct(column: dict[int, int]) -> int:
    return len(set(column.values()))


def _header_place(above: list[Row], options: ReadOptions) -> int | None:
    """Among the rows above the first image: titles, the header, and rows whose file is missing."""
    named = (options.image_column, options.label_column, options.site_column, options.group_column)
    known = {*IMAGE_HEADERS, *LABEL_HEADERS, *(plain(name) for name in named if name)}

    def likeness(place: int) -> tuple[bool, int, int]:
        cells = list(filter(None, above[place][1]))
        return len(cells) > 1, sum(plain(text) in known for text in cells), len(cells)

    return max(range(len(above)), key=likeness, default=None)


def _image_column(table: Table, matches: list[dict[int, int]], options: ReadOptions) -> int:
    if options.image_column:
        return table.named_column(options.image_column)
    # A column of row numbers or of labels can name images too, where the files are numbered.
    most = max(map(_distinct, matches))
    rivals = [index for index, column in enumerate(matches) if 2 * _distinct(column) > most]
    rivals = [i for i in rivals if plain(cell(table.header, i)) in IMAGE_HEADERS] or rivals
    rivals = [
        i for i in rivals if plain(cell(table.header, i)) not in ("", *LABEL_HEADERS)
    ] or rivals
    best = max(rivals, key=lambda index: _distinct(matches[index]))
    if any(not matches[index].items() <= matches[best].items() for index in rivals):
        names = some([cell(table.header, index) for index in rivals])
        raise SemifedError(
            f"Several columns of '{table.path}' name images: {names}. Choose with --image-column."
        )
    return best
