"""Labels, splits and sites from the names of folders: [site/][split/]class/image."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from semifed.core.errors import SemifedError, some
from semifed.data.catalogue import (
    SPLIT_NAMES,
    UNLABELLED_NAMES,
    Catalogue,
    ReadOptions,
    Split,
    fold,
    index_names,
)
from semifed.data.readers.files import FileSource

Folders = tuple[str, ...]
"""The folders above one image, outermost first."""


def folders_of(names: Sequence[str]) -> list[Folders]:
    """Without outer folders that only wrap all the rest, as unpacking an archive leaves."""
    paths = [tuple(name.split("/")[:-1]) for name in names]
    while True:
        distinct = set(paths)
        tops = {path[:1] for path in distinct}
        if len(tops) > 1 or max(map(len, distinct)) < 2 or fold(paths[0][0]) in UNLABELLED_NAMES:
            return paths
        paths = [path[1:] for path in paths]


def read_folders(root: Path, names: list[str], options: ReadOptions) -> Catalogue:
    paths = folders_of(names)
    by_site = options.partition == "folders" or options.class_level == 2
    blanks = options.blanks
    places = _places_by_site(set(paths), blanks) if by_site else _places(set(paths), blanks, "")
    below = {path: rest for path, (_, _, rest) in places.items()}
    if options.class_level is None and not by_site:
        _refuse_what_may_be_sites(set(below.values()), blanks)
    labels, classes = index_names(("".join(below[path][:1]) for path in paths), blanks)
    if by_site and not classes and len({site for site, _, _ in places.values()}) > 1:
        raise SemifedError(
            "The sites' folders hold no class folders. If the outer folders are the classes, "
            "leave out --partition folders."
        )
    splits = np.array([places[path][1] for path in paths], np.int8)
    sites = [places[path][0] for path in paths] if by_site else None
    warnings = [
        f"The folder '{name}' is read as a class. As a split, it would need class folders inside."
        for name in classes
        if fold(name) in ("test", "val", "validation")
    ]
    return Catalogue(
        FileSource(root, names), names, labels, classes, splits, sites, warnings=warnings
    )


Places = dict[Folders, tuple[str, Split, Folders]]
"""For each path: its site, its split, and the folders from its class down."""


def _places(paths: set[Folders], blanks: Sequence[str], site: str) -> Places:
    if not _starts_with_splits(paths, blanks):
        return {path: (site, Split.TRAIN, path) for path in paths}
    splits = {path: SPLIT_NAMES.get(fold(path[0])) if path else None for path in paths}
    return {
        path: (site, Split.TRAIN, path) if split is None else (site, split, path[1:])
        for path, split in splits.items()
    }


def _starts_with_splits(paths: set[Folders], blanks: Sequence[str]) -> bool:
    """A folder called `train` may also be a class, beside `bus` and `car`."""
    tops = {fold(path[0]) for path in paths if path} - set(map(fold, blanks))
    others = tops - set(SPLIT_NAMES)
    inside_splits = {fold(path[1]) for path in paths if path[1:] and fold(path[0]) in SPLIT_NAMES}
    if others and inside_splits and not others & inside_splits:
        raise SemifedError(
            f"The folders {some(sorted(tops - others))} look like splits, but "
            f"{some(sorted(others))} beside them do not. If those are sites, add --partition "
            "folders. If not, move them into a split, into 'unlabelled', or away."
        )
    return not others or bool(inside_splits)


def _places_by_site(paths: set[Folders], blanks: Sequence[str]) -> Places:
    places: Places = {}
    members: dict[str, set[Folders]] = defaultdict(set)
    for path in paths:
        top = fold(path[0]) if path else UNLABELLED_NAMES[0]
        if top in UNLABELLED_NAMES:
            places[path] = "", Split.TRAIN, ()
        elif top in SPLIT_NAMES:
            # A split above the sites, or one that they share.
            has_sites = any(other[2:] for other in paths if other[:1] == path[:1]) and len(path) > 1
            places[path] = path[1] if has_sites else "", SPLIT_NAMES[top], path[1 + has_sites :]
        else:
            members[path[0]].add(path[1:])
    for site, own in members.items():
        places |= {(site, *path): place for path, place in _places(own, blanks, site).items()}
    return places


def _refuse_what_may_be_sites(paths: set[Folders], blanks: Sequence[str]) -> None:
    """north/cat and south/cat have the same shape as cat/2020 and dog/2020."""
    ignored = set(map(fold, blanks))
    pairs = {
        (fold(path[0]), fold(path[1]))
        for path in paths
        if path[1:] and fold(path[0]) not in ignored
    }
    inner = Counter(name for _, name in pairs)
    if len(inner) > 1 and max(inner.values()) > 1:
        outer = some(sorted({name for name, _ in pairs}))
        raise SemifedError(
            f"The folders {outer} hold folders of the same names ({some(sorted(inner))}), so "
            "either level could be the classes. If the outer ones are sites, add --partition "
            "folders. If they are the classes, add --class-level 1."
        )
