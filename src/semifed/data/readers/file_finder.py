"""Finding the image that a sheet's cell means."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from semifed.data.catalogue import fold


def _without_zeros(name: str) -> str:
    """A spreadsheet saves the id 007 as 7, and pandas may save it as 7.0."""
    number = re.fullmatch(r"0*([0-9]+)(\.0)?", name)
    return number[1] if number else name


class FileFinder:
    """A cell may lack the folder or the extension, or carry the folders of another machine."""

    def __init__(self, root: Path, names: Sequence[str], base: Path) -> None:
        """`base` is the folder that a cell's `..` starts from."""
        self._root, self._base, self._names = root.as_posix(), base.as_posix(), names
        self._exact = {unicodedata.normalize("NFC", name): row for row, name in enumerate(names)}
        self._whole: dict[str, list[int]] = defaultdict(list)
        self._endings: dict[str, list[int]] = defaultdict(list)
        self._numbers: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(map(fold, names)):
            stem = name.rpartition(".")[0]
            for form in (name, stem):
                self._whole[form].append(row)
                for ending in _endings(form):
                    self._endings[ending].append(row)
            self._numbers[_without_zeros(stem.rpartition("/")[2])].append(row)

    def find(self, cell: str) -> int | str:
        """The image's row, or the reason why there is none."""
        path = posixpath.normpath(unicodedata.normalize("NFC", cell).replace("\\", "/"))
        if path.startswith(("../", "/")):
            full = posixpath.normpath(posixpath.join(self._base, path))
            if full.startswith(f"{self._root}/"):
                path = full.removeprefix(f"{self._root}/")
            elif path.startswith("../"):
                return "points outside the data folder"
        if path in self._exact:
            return self._exact[path]
        path = fold(path)
        rows = (
            self._whole.get(path)
            or self._endings.get(path)
            or next(
                (self._whole[ending] for ending in _endings(path) if ending in self._whole), None
            )
            or self._numbers.get(_without_zeros(path))
        )
        if not rows:
            return "has no image in the data folder"
        if len(rows) > 1:
            first, second = (self._names[row] for row in rows[:2])
            return f"could be {first} or {second}; give its folder and extension"
        return rows[0]


def _endings(path: str) -> list[str]:
    """`path` without one, two, ... of its outer folders."""
    steps = path.split("/")
    return ["/".join(steps[start:]) for start in range(1, len(steps))]
