"""Images with a sheet of labels."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from semifed.core.errors import SemifedError
from semifed.data.catalogue import (
    SPLIT_NAMES,
    Catalogue,
    Problem,
    ReadOptions,
    Split,
    fold,
    index_names,
)
from semifed.data.readers.file_finder import FileFinder
from semifed.data.readers.files import FileSource
from semifed.data.readers.folders import UNLABELLED_FOLDERS, folders_of
from semifed.data.readers.sheet_layout import LABEL_HEADERS, SPLIT_COLUMN, Sheet, Table, cell, plain

# Words that usually mean "no label". They may be classes too, so they are pointed out and kept.
DOUBTFUL_LABELS = (
    "-1",
    "?",
    "-",
    "n/a",
    "na",
    "nan",
    "null",
    "none",
    "unknown",
    "not sure",
    "skip",
)


def read_sheet(sheet: Sheet, root: Path, names: list[str], options: ReadOptions) -> Catalogue:
    base = sheet.path.parent if sheet.path.is_relative_to(root) else root
    finder = FileFinder(root, names, base)
    table = sheet.table(finder, options)
    columns = {
        "label": table.label_column(options),
        "site": table.named_column(options.site_column) if options.site_column else None,
        "group": table.named_column(options.group_column) if options.group_column else None,
        "split": table.column(SPLIT_COLUMN),
    }
    blanks = (*UNLABELLED_FOLDERS, *options.unlabelled)
    values, skipped, listed = _collect(table, finder, columns, names, set(map(fold, blanks)))
    labels, classes = index_names(values["label"])

    paths = folders_of(names)
    sites = values["site"] if options.site_column else None
    if options.partition == "folders":
        sites = ["".join(path[:1]) for path in paths]
    warnings = []
    heading = cell(table.header, columns["label"])
    if not options.label_column and plain(heading) not in LABEL_HEADERS:
        warnings.append(
            f"The labels are read from the column '{heading}'. --label-column names another."
        )
    if unlisted := len(names) - listed:
        warnings.append(
            f"{unlisted:,} images have no row in {sheet.path.name}, so they are unlabelled."
        )
    warnings += [
        f"'{name}' is read as a class. If it means no label, add --unlabelled '{name}'."
        for name in classes
        if fold(name) in DOUBTFUL_LABELS
    ]
    splits = _splits(
        values["split"], paths, by_site=options.partition == "folders", sheet=sheet.path
    )
    groups = values["group"] if options.group_column else None
    source = FileSource(root, names)
    return Catalogue(
        source, names, labels, classes, splits, sites, groups, skipped=skipped, warnings=warnings
    )


def _collect(
    table: Table,
    finder: FileFinder,
    columns: dict[str, int | None],
    names: list[str],
    blanks: set[str],
) -> tuple[dict[str, list[str]], list[Problem], int]:
    """Each column's value for each image, the problems, and how many images have a row."""
    values = {role: [""] * len(names) for role in columns}
    given_in: dict[tuple[str, int], int] = {}
    clashes: dict[tuple[str, int], list[str]] = defaultdict(list)
    skipped, listed = [], set()
    for number, cells in table.rows:
        name, where = cell(cells, table.image_column), f"row {number} of {table.path.name}"
        if table.delimited and any(cells[len(table.header) :]):
            raise SemifedError(
                f"Row {number} of '{table.path}' has more cells than the header. Put quotes around "
                "any text that holds the separator, or give the extra column a name."
            )
        image = finder.find(name) if name else "names no image"
        if isinstance(image, str):
            skipped.append(Problem(name or where, f"{where} {image}"))
            continue
        listed.add(image)
        for role, column in columns.items():
            # pandas saves whole numbers as 1.0 in a column that has blanks.
            text = re.sub(r"^(-?[0-9]+)\.0$", r"\1", cell(cells, column))
            if not text or (role == "label" and fold(text) in blanks):
                continue
            first_row = given_in.setdefault((role, image), number)
            if first_row == number:
                values[role][image] = text
            elif fold(text) != fold(values[role][image]):
                clash = clashes[role, image]
                clash += [f"'{values[role][image]}' in row {first_row}"] * (not clash) + [
                    f"'{text}' in row {number}"
                ]
    for (role, image), clash in clashes.items():
        values[role][image] = ""
        reason = f"{table.path.name} gives it the {role} {' and '.join(clash[:5])}, so it has none"
        skipped.append(Problem(names[image], reason))
    return values, skipped, len(listed)


def _splits(
    given: list[str], paths: list[tuple[str, ...]], *, by_site: bool, sheet: Path
) -> np.ndarray:
    """From the sheet's `split` column if it has one, and otherwise from folders such as `test/`."""
    if any(given):
        if strange := set(map(fold, given)) - {"", *UNLABELLED_FOLDERS, *SPLIT_NAMES}:
            raise SemifedError(
                f"The split column of '{sheet}' holds '{min(strange)}'. Use train, validation or "
                "test there, or rename the column."
            )
        return np.array([SPLIT_NAMES.get(fold(text), Split.TRAIN) for text in given], np.int8)
    places = ((SPLIT_NAMES.get(fold(folder)) for folder in path[: 1 + by_site]) for path in paths)
    return np.array([next(filter(None, found), Split.TRAIN) for found in places], np.int8)
