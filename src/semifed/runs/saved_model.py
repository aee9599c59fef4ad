"""Finding a trained model, and what its run recorded about it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from semifed.core.errors import SemifedError
from semifed.recipes.config import Config
from semifed.runs.folder import RunFolder
from semifed.runs.membership import Membership


@dataclass(frozen=True)
class SavedModel:
    path: Path
    run: RunFolder | None
    """None for a model file that has been taken out of its run."""

    @classmethod
    def find(cls, place: str | os.PathLike[str]) -> Self:
        """From a run's folder or a model file."""
        path = Path(place).expanduser()
        if path.is_file():
            folder = path.parent.parent if path.parent.name == "models" else path.parent
            return cls(
                path, RunFolder.open(folder) if RunFolder(folder).manifest.is_file() else None
            )
        run = RunFolder.open(path)
        if run.model.exists():
            return cls(run.model, run)
        if alone := sorted(run.path.glob("models/*.safetensors")):
            raise SemifedError(
                f"Each client of '{place}' trained alone. Name one of their models, such as "
                f"'{alone[0]}'."
            )
        raise SemifedError(
            f"The run in '{place}' has not finished. Go on with it by `semifed resume`."
        )

    @property
    def config(self) -> Config | None:
        return self.run.settings() if self.run else None

    @property
    def membership(self) -> Membership | None:
        """A coordinator knows only its own images, if it had any."""
        run = self.run
        if run and run.is_served:
            run = RunFolder(run.own_site) if RunFolder(run.own_site).summary.exists() else None
        return Membership.read(run.membership) if run else None

    @property
    def snapshots(self) -> list[Path]:
        """The global model at earlier rounds."""
        return sorted(self.run.snapshots.glob("*.safetensors")) if self.run else []
