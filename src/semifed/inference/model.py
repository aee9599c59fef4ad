"""A trained model, ready for use."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import nn

from semifed.core.hardware import find_devices
from semifed.core.progress import Reporter
from semifed.inference.evaluation import evaluate
from semifed.inference.labelling import LabelSheet, write_label_sheet
from semifed.inference.loaded import Loaded
from semifed.inference.onnx_export import export_onnx
from semifed.inference.prediction import Predictions, predict_batches
from semifed.inference.reading import read_like_run
from semifed.models.storage import load_model
from semifed.runs.saved_model import SavedModel

PathLike = str | os.PathLike[str]


class Model:
    """`data` is whatever `run` takes. `options` say how to read it, as in `unlabelled=["?"]`."""

    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded

    @property
    def classes(self) -> list[str]:
        return list(self._loaded.spec.classes)

    def predict(self, images: Any) -> Predictions:
        """For files, folders, arrays, PIL images or a `Dataset`."""
        return Predictions.joined(list(self.predict_batches(images)), self.classes)

    def predict_batches(self, images: Any) -> Iterator[Predictions]:
        """The same, a batch at a time, in bounded memory."""
        return predict_batches(self._loaded, images)

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """Accuracy overall, balanced, per class and per site, on images new to the model."""
        catalogue, _ = read_like_run(data, self._loaded.saved.config, options)
        return evaluate(self._loaded, catalogue)

    def label(self, data: Any, out: PathLike | None = None, **options: Any) -> LabelSheet:
        """Propose labels for the unlabelled images, and rank those most worth labelling."""
        return write_label_sheet(self._loaded, data, options, None if out is None else Path(out))

    def export(self, out: PathLike) -> Path:
        """Write an ONNX file with the preprocessing and the class names inside."""
        return export_onnx(self._loaded, Path(out))


def load(
    run: PathLike, *, model: nn.Module | None = None, device: str = "auto", quiet: bool = False
) -> Model:
    """Open a run's folder or a model file. `model` is your own network, if the run had one."""
    return Model(open_model(run, model, device, quiet))


def open_model(run: PathLike, network: nn.Module | None, device: str, quiet: bool) -> Loaded:
    saved = SavedModel.find(run)
    spec, classifier = load_model(saved.path, network)
    place = find_devices(device)[0]
    return Loaded(saved, spec, classifier.to(place), place, Reporter(quiet=quiet))
