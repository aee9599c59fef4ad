"""What a finished run gives back."""

from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from semifed.inference.model import Model, load
from semifed.inference.prediction import Predictions
from semifed.recipes.config import Config
from semifed.runs.folder import RunFolder, read_json


class Result:
    """A view of the run's folder."""

    def __init__(self, folder: RunFolder, network: nn.Module | None = None) -> None:
        self._folder = folder
        self._network = network
        self.summary: dict[str, Any] = read_json(folder.summary)

    @property
    def folder(self) -> Path:
        return self._folder.path

    @property
    def accuracy(self) -> float:
        """Of the last round, from 0 to 1."""
        return float(self.summary["accuracy"])

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """A dictionary for each round."""
        return self._folder.history()

    @cached_property
    def config(self) -> Config:
        return self._folder.settings()

    @cached_property
    def model(self) -> Model:
        """The trained model, which can also evaluate, label and export."""
        return load(self.folder, model=self._network, device=self.config.device, quiet=True)

    def predict(self, images: Any) -> Predictions:
        """For files, folders, arrays, PIL images or a `Dataset`."""
        return self.model.predict(images)

    def __repr__(self) -> str:
        return f"Result(accuracy={self.accuracy:.4f}, folder={str(self.folder)!r})"
