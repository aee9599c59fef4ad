"""One reader for each layout, and the choice between them."""

import os
from pathlib import Path
from typing import Any

from semifed.core.errors import SemifedError, some, unknown
from semifed.data import tables
from semifed.data.catalogue import Catalogue, ReadOptions
from semifed.data.readers.array_files import IDX_NAME, read_idx, read_npz, read_svhn
from semifed.data.readers.folders import read_folders
from semifed.data.readers.in_memory import InMemory, read_in_memory
from semifed.data.readers.named import NAMED_SETS
from semifed.data.readers.parquet import read_parquet
from semifed.data.readers.sheet import read_sheet
from semifed.data.readers.sheet_layout import NoImagesNamedError, Sheet
from semifed.data.readers.tiny_imagenet import ANNOTATIONS, read_tiny_imagenet
from semifed.data.readers.walk import Listing, walk

_CONTAINERS = {".parquet": read_parquet, ".npz": read_npz, ".mat": read_svhn}
_OTHER_SHEETS = (".xls", ".ods", ".numbers")


def read_data(data: str | InMemory, options: ReadOptions) -> Catalogue:
    """The catalogue of a name, a path or arrays. `./cifar10` is a path, and `cifar10` a name."""
    if not isinstance(data, str):
        catalogue = read_in_memory(data, options)
    elif data in NAMED_SETS:
        catalogue = NAMED_SETS[data]()
    else:
        path = existing_path(data)
        catalogue = _read_folder(path, options) if path.is_dir() else _read_file(path, options)
    if not len(catalogue.names):
        raise SemifedError("The data holds no images.")
    if options.group_column and catalogue.groups is None:
        raise SemifedError(
            "--group-column needs a sheet or Parquet files, and this data has neither."
        )
    return catalogue


def path_text(data: Any) -> Any:
    """A path object as text that is no data set's name, which `Path("./digits")` would be."""
    if not isinstance(data, os.PathLike):
        return data
    return os.path.join(".", data) if os.fspath(data) in NAMED_SETS else os.fspath(data)  # noqa: PTH118


def existing_path(data: str) -> Path:
    path = Path(data).expanduser()
    if data and path.exists():
        return path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    if path.name == data and not path.suffix:
        raise SemifedError(
            f"There is no folder '{data}' here. {unknown('data set', data, NAMED_SETS)}"
        )
    raise SemifedError(f"There is no file or folder '{data}'. Check the path.")


def _read_file(path: Path, options: ReadOptions) -> Catalogue:
    suffix = path.suffix.lower()
    if suffix in _CONTAINERS:
        return _CONTAINERS[suffix](path, [path], options)
    if IDX_NAME.search(path.name):
        pair = [path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1")), path]
        return read_idx(path, [file for file in dict.fromkeys(pair) if file.exists()], options)
    if suffix not in (*tables.SUFFIXES, ".txt"):
        advice = (
            "Save it as CSV or xlsx."
            if suffix in _OTHER_SHEETS
            else "If it is an archive, unpack it."
        )
        raise SemifedError(
            f"Cannot read '{path}' as data. {advice} --data takes a folder, a sheet, or a Parquet, "
            ".npz, IDX or .mat file."
        )
    sheet = Sheet(path, options.encoding)
    if sheet.has_header(tables.PREDICTION_COLUMNS) and not options.label_column:
        raise SemifedError(
            f"'{path}' holds a model's predictions, which are not true labels. If you have checked "
            "them, add --label-column label."
        )
    stated = sheet.image_folder()
    root = (
        (path.parent / stated).resolve()
        if stated and (path.parent / stated).is_dir()
        else path.parent
    )
    listing = walk(root)
    _refuse_if_no_images(listing, root)
    return _with_skipped(read_sheet(sheet, root, listing.images, options), listing)


def _read_folder(root: Path, options: ReadOptions) -> Catalogue:
    if (root / ANNOTATIONS).is_file():
        return read_tiny_imagenet(root)
    listing = walk(root)
    if listing.holds_packed_images:
        for suffix, reader in _CONTAINERS.items():
            if files := listing.ending_in(suffix):
                return reader(root, [root / name for name in files], options)
        if files := list(filter(IDX_NAME.search, listing.others)):
            return read_idx(root, [root / name for name in files], options)
    _refuse_if_no_images(listing, root)

    notes = [
        f"{name} is not read. If it holds labels, save it as CSV or xlsx."
        for name in listing.ending_in(*_OTHER_SHEETS)
    ]
    sheets = []
    for name in listing.ending_in(*tables.SUFFIXES):
        sheet = Sheet(root / name, options.encoding)
        if sheet.has_header(tables.PREDICTION_COLUMNS):
            notes.append(f"{name} holds a model's predictions, so it is not read as labels.")
        else:
            sheets.append(sheet)
        if len(sheets) > 1:
            found = some(listing.ending_in(*tables.SUFFIXES))
            raise SemifedError(
                f"'{root}' holds several sheets: {found}. Pass the one with the labels as the data."
            )
    catalogue = _read_labels(root, listing.images, sheets[0] if sheets else None, options)
    catalogue.warnings += notes
    return _with_skipped(catalogue, listing)


def _read_labels(
    root: Path, images: list[str], sheet: Sheet | None, options: ReadOptions
) -> Catalogue:
    if sheet is None:
        if options.image_column or options.label_column:
            raise SemifedError(f"A column was named, but '{root}' holds no sheet.")
        return read_folders(root, images, options)
    try:
        return read_sheet(sheet, root, images, options)
    except NoImagesNamedError:
        catalogue = read_folders(root, images, options)
        if len(catalogue.classes) < 2:
            raise
        catalogue.warnings.append(
            f"{sheet.path.name} names none of the images, so the labels come from the folders."
        )
        return catalogue


def _refuse_if_no_images(listing: Listing, root: Path) -> None:
    if not listing.images:
        reason = " '{}': {}.".format(*listing.skipped[0]) if listing.skipped else ""
        raise SemifedError(
            f"'{root}' holds no images (JPEG, PNG, TIFF, WebP, BMP, GIF or AVIF).{reason}"
        )


def _with_skipped(catalogue: Catalogue, listing: Listing) -> Catalogue:
    catalogue.skipped += listing.skipped
    return catalogue
