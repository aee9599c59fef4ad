"""Images with a sheet of labels."""

import re
from collections import defaultdict
from collections.abc import Container
from pathlib import Path

import numpy as np

from semifed.core.errors import SemifedError, counted, some
from semifed.data.catalogue import (
    SPLIT_NAMES,
    UNLABELLED_NAMES,
    Catalogue,
    Problem,
    ReadOptions,
    Split,
    fold,
    index_names,
)
from semifed.data.readers.file_finder import FileFinder
from semifed.data.readers.files import FileSource
from semifed.data.readers.folders import Folders, folders_of
from semifed.data.readers.sheet_layout import LABEL_HEADERS, SPLIT_COLUMN, Sheet, Table, cell, plain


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
    blanks = dict.fromkeys(map(fold, options.blanks), False)
    values, skipped, listed = _collect(table, finder, columns, names, blanks)
    labels, classes = index_names(values["label"])

    paths, by_site = folders_of(names), options.partition == "folders"
    warnings = _against_folders(values["label"], paths, names, sheet.path, blanks)
    heading = cell(table.header, columns["label"])
    if not options.label_column and plain(heading) not in LABEL_HEADERS:
        warnings.append(_guessed_column(heading, paths, classes, sheet.path))
    if unlisted := len(names) - listed:
        warnings.append(
            f"{unlisted:,} images have no row in {sheet.path.name}, so they are unlabelled."
        )
    if unused := [value for value in options.unlabelled if not blanks[fold(value)]]:
        warnings.append(
            f"No label in {sheet.path.name} is {some(unused)}, which --unlabelled names."
        )

    sites = ["".join(path[:1]) for path in paths] if by_site else values["site"]
    return Catalogue(
        FileSource(root, names),
        names,
        labels,
        classes,
        _splits(values["split"], paths, by_site=by_site, sheet=sheet.path),
        sites=sites if by_site or options.site_column else None,
        groups=values["group"] if options.group_column else None,
        skipped=skipped,
        warnings=warnings,
    )


def _guessed_column(heading: str, paths: list[Folders], classes: list[str], sheet: Path) -> str:
    """Beside what look like class folders, a sheet of credits or dates must not pass for labels."""
    folders = {fold(path[-1]) for path in paths if path} - {*SPLIT_NAMES, *UNLABELLED_NAMES}
    if len(folders) > 1 and not folders & set(map(fold, classes)):
        raise SemifedError(
            f"The classes could be the folders ({some(sorted(folders))}) or the column "
            f"'{heading}' of '{sheet}'. For the column, add --label-column '{heading}'. For the "
            "folders, move the sheet away."
        )
    return f"The labels are read from the column '{heading}'. --label-column names another."


def _against_folders(
    labels: list[str], paths: list[Folders], names: list[str], sheet: Path, blanks: Container[str]
) -> list[str]:
    """Where the folders are classes too, the images on which they and the sheet differ."""
    pairs = [
        (fold(path[-1]) if path else "", fold(label))
        for path, label in zip(paths, labels, strict=True)
    ]
    if not any(folder and folder == label for folder, label in pairs):
        return []
    differing = [
        name
        for name, (folder, label) in zip(names, pairs, strict=True)
        if folder not in ("", label, *SPLIT_NAMES) and folder not in blanks
    ]
    warning = (
        f"Labels come from {sheet.name} and not from the folders, and the two differ on "
        f"{counted(len(differing), 'image')}: {some(differing)}."
    )
    return [warning] if differing else []


def _collect(
    table: Table,
    finder: FileFinder,
    columns: dict[str, int | None],
    names: list[str],
    blanks: dict[str, bool],
) -> tuple[dict[str, list[str]], list[Problem], int]:
    """Each column's value for each image, the problems, and how many images have a row.

    Each of `blanks` that occurs is marked True.
    """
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
            if role == "label" and fold(text) in blanks:
                blanks[fold(text)], text = True, ""
            if not text:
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


def _splits(given: list[str], paths: list[Folders], *, by_site: bool, sheet: Path) -> np.ndarray:
    """From each image's cell in the `split` column, or else from folders such as `test/`."""
    if strange := set(map(fold, set(given))) - {"", *UNLABELLED_NAMES, *SPLIT_NAMES}:
        raise SemifedError(
            f"The split column of '{sheet}' holds '{min(strange)}'. Use train, validation or "
            "test there, or rename the column."
        )

    def split_of(text: str, path: Folders) -> Split:
        words = map(fold, (text, *path[: 1 + by_site]))
        return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), Split.TRAIN)

    return np.array(list(map(split_of, given, paths, strict=True)), np.int8)
