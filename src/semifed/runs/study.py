"""The folder of a study: a manifest of its runs, and a run's folder for each."""

from pathlib import Path
from typing import Any, Self

from semifed.core.errors import SemifedError
from semifed.core.settings import Settings, Share
from semifed.runs.folder import RunFolder, read_json, write_json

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
    diverged: dict[str, str] = {}
    """The folders of the runs that did, each with its message."""

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> Self:
        values = read_json(folder / MANIFEST)
        if values["format"] > FORMAT:
            raise SemifedError(f"'{folder}' was written by a newer semifed. Upgrade to open it.")
        return cls.parse(values)


def is_study(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()
