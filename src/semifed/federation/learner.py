"""A model on a device, with the passes that the client loop and the parts ask of it."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from semifed.core.hardware import exact_float32
from semifed.core.message import Weights
from semifed.core.part import FrozenModel, Output
from semifed.data.site import Indices
from semifed.data.views import Views
from semifed.federation.lane import Lane
from semifed.federation.recipe import Recipe
from semifed.federation.turn_log import TurnLog
from semifed.models.classifier import Classifier, inference_batch_size, padding
from semifed.models.flat import FlatModel
from semifed.models.frozen import FrozenCopy


class Learner:
    """The parts' `Trainee`. It lives as long as its worker, and serves client after client."""

    def __init__(
        self, model: Classifier, views: Views, device: torch.device, recipe: Recipe
    ) -> None:
        self.model = model
        self.views = views
        self.device = device
        self.flat = FlatModel(model, device)
        self.lane = Lane(device) if recipe.graphs and device.type == "cuda" else None
        self._recipe = recipe
        self._copies: dict[tuple[int, bool], FrozenCopy] = {}
        self.start_turn(torch.empty(0, dtype=torch.int64))

    def twin(self, learners: int) -> Learner | None:
        """One more beside this many on the same GPU, if there is room."""
        if not (self.lane and self.lane.has_room_beside(learners)):
            return None
        return Learner(copy.deepcopy(self.model), self.views, self.device, self._recipe)

    def start_turn(self, rows: Tensor, truth: Indices | None = None) -> None:
        self.rows = rows
        self.turn_log = TurnLog(truth)
        self._copies_in_use = 0

    @property
    def parameters(self) -> Tensor:
        return self.flat.live.parameters

    def weights(self) -> Weights:
        return self.flat.weights()

    def normalise_by_batch(self, enabled: bool) -> None:
        """If not, BatchNorm uses its running statistics, and leaves them as they are."""
        self.model.train()
        for layer in () if enabled else self.model.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.eval()

    def _run(self, module: nn.Module, inputs: Tensor, *, full_precision: bool = False) -> Output:
        reduced = self._recipe.precision == "bfloat16" and not full_precision
        if reduced:
            with torch.autocast(self.device.type, torch.bfloat16):
                logits, features = module(inputs)
        else:
            logits, features = module(inputs)
        return Output(logits.float(), features.float())

    def shared_pass(self, inputs: Tensor) -> Output:
        """The step's one pass that updates BatchNorm's statistics."""
        return self._run(self.model, inputs)

    def forward(self, inputs: Tensor, *, full_precision: bool = False) -> Output:
        with self.flat.statistics_kept(), exact_float32(full_precision):
            return self._run(self.model, inputs, full_precision=full_precision)

    @torch.no_grad()
    def targets(self, inputs: Tensor) -> Tensor:
        return self.forward(inputs).logits

    def frozen(self, weights: Weights, *, full_precision: bool = False) -> FrozenModel:
        key = self._copies_in_use, full_precision
        if key not in self._copies:
            dtype = torch.bfloat16 if self._recipe.precision == "bfloat16" else torch.float32
            self._copies[key] = FrozenCopy(
                self.model, self.device, None if full_precision else dtype
            )
        frozen = self._copies[key]
        self._copies_in_use += 1
        frozen.load(weights)

        @torch.no_grad()
        def run(inputs: Tensor) -> Output:
            with exact_float32(full_precision):
                return self._run(frozen.module, inputs, full_precision=full_precision)

        return run

    def logits(
        self, model: FrozenModel, rows: Tensor, *, mirrored: bool = False
    ) -> Iterator[Tensor]:
        take = self.views.mirrored if mirrored else self.views.plain
        for batch in rows.split(inference_batch_size(self.views.values_per_row, self.device)):
            padded = functional.pad(
                batch, (0, padding(len(batch), self.device)), value=int(batch[0])
            )
            yield model(self.model.prepare(take(padded))).logits[: len(batch)]

    def predict(self, model: FrozenModel, positions: Tensor) -> Tensor:
        return self.log_probabilities(model, positions).exp()

    def log_probabilities(
        self, model: FrozenModel, positions: Tensor, *, mirrored: bool = False
    ) -> Tensor:
        if not len(positions):
            return torch.empty(0, self.model.classes)
        logits = self.logits(model, self.rows[positions], mirrored=mirrored)
        return torch.cat(list(logits)).log_softmax(1).cpu()

    def log(self, name: str, value: Tensor) -> None:
        self.turn_log.add(name, value)

    def log_pseudo_labels(self, name: str, positions: Tensor, labels: Tensor) -> None:
        self.turn_log.add_pseudo_labels(name, positions, labels)
