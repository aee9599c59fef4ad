"""The folder of a study: a manifest of its runs, and a run's folder for each."""

from pathlib import Path
from typing import Any, Self

from semifed.core.settings import Settings, Share
from semifed.runs.folder import RunFolder, read_json, refuse_if_newer, write_json

MANIFEST = "study.json"
FORMAT = 1


class Cell(Settings):
    """One run."""

    folder: str
    case: str
    variation: dict[str, Any]
    """The values of the settings that the study varies."""
    seed: int
    settings: dict[str, Any]
    published: float | None = None
    """A paper's accuracy, in percent."""

    def run_in(self, study: Path) -> RunFolder:
        return RunFolder(study / self.folder)


class Study(Settings):
    format: int = FORMAT
    title: str
    target: Share | None = None
    cells: tuple[Cell, ...]
    ground: dict[str, Any] = {}
    """What every run in the folder must have in common, to be comparable."""
    diverged: dict[str, str] = {}
    """The folders of the runs that did, each with its message."""

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> Self:
        refuse_if_newer(folder / MANIFEST, FORMAT)
        return cls.parse(read_json(folder / MANIFEST))


def is_study(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()
