"""A method is a list of parts. This is everything that a part can override, and can see."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from semifed.core.message import Message, Weights
from semifed.core.settings import Settings

View = Literal["labelled", "weak", "strong"]
"""The labelled batch, and the unlabelled batch under weak and under strong augmentation."""


class Output(NamedTuple):
    """A model's whole contract."""

    logits: Tensor
    features: Tensor


class FrozenModel(Protocol):
    def __call__(self, inputs: Tensor) -> Output:
        """In eval mode, with no gradient."""


@dataclass(frozen=True)
class Pools:
    """The images of one turn, as positions among the site's own images."""

    labelled: Tensor
    labels: Tensor
    unlabelled: Tensor
    targets: Tensor | None = None
    """A row for each unlabelled image, which comes back with its batch as `Step.targets`."""
    batch_factor: int = 1
    """The labelled batch is this many times `client.batch_size`."""


class Trainee(Protocol):
    """The model in training and the site's images, as far as a part may use them."""

    @property
    def parameters(self) -> Tensor:
        """The trainable parameters as one vector, on the training device."""

    def weights(self) -> Weights:
        """A copy of the current weights."""

    def forward(self, inputs: Tensor, *, full_precision: bool = False) -> Output:
        """An extra pass in training mode that leaves BatchNorm's statistics as they were."""

    def targets(self, inputs: Tensor) -> Tensor:
        """The logits of `forward`, with no gradient."""

    def frozen(self, weights: Weights) -> FrozenModel:
        """The same network with other weights."""

    def predict(self, model: FrozenModel, positions: Tensor) -> Tensor:
        """Class probabilities for the site's images at `positions`, unaugmented."""

    def log_probabilities(
        self, model: FrozenModel, positions: Tensor, *, mirrored: bool = False
    ) -> Tensor:
        """Their logarithms. Images are `mirrored` only if the run allows mirroring."""

    def log(self, name: str, value: Tensor) -> None:
        """Add a scalar to the round's log, where it is averaged over steps and clients."""

    def log_pseudo_labels(self, name: str, positions: Tensor, labels: Tensor) -> None:
        """Count pseudo-labels (-1 is none) under `name`. A simulation adds `name_precision`."""


@dataclass
class Turn:
    """One client's answer to one request, as one part sees it."""

    round: int
    rounds: int
    trainee: Trainee
    pools: Pools
    """The site's images as it holds them, before any part has selected."""
    unlabelled_draws: int
    """How many unlabelled images this turn's steps will draw."""
    start: Weights
    """The model that the server sent."""
    seed: int
    state: Message
    """Kept at the site between turns. It counts only once the round is committed."""
    inbox: Message
    """What this part's server side sent."""
    outbox: Message = field(default_factory=Message)
    """What this part's server side will receive."""
    scratch: dict[str, Any] = field(default_factory=dict)
    """Dropped when the turn ends."""

    @property
    def generator(self) -> torch.Generator:
        """This part's own randomness for this turn, on the CPU."""
        if "generator" not in self.scratch:
            self.scratch["generator"] = torch.Generator().manual_seed(self.seed)
        generator: torch.Generator = self.scratch["generator"]
        return generator

    def sample(self, pool: int, size: int) -> Tensor:
        """Up to `size` different indices into a pool, at random."""
        return torch.randperm(pool, generator=self.generator)[:size]


@dataclass(frozen=True)
class Step:
    """One local step. A view is absent when its pool is empty."""

    inputs: Mapping[View, Tensor]
    outputs: Mapping[View, Output]
    """For the views that are trained on, from one shared forward pass."""
    labels: Tensor | None
    unlabelled: Tensor | None
    """The positions of the unlabelled batch, on the training device."""
    targets: Tensor | None
    unlabelled_scale: float = 1.0
    """The factor for a loss on unlabelled images; see `server.weighting`."""


class Update(NamedTuple):
    """One client's reply to a training request."""

    weights: Weights
    share: float
    """The client's weight in the average, as a share of all clients', sampled or not."""
    message: Message
    """This part's outbox."""
    unlabelled_scale: float = 1.0
    """The factor that the client gave its losses on unlabelled images."""


@dataclass
class Round:
    """The server in one round, as one part sees it."""

    number: int
    rounds: int
    clients: int
    """The size of the whole federation."""
    model: Weights
    average: Weights
    """The running average of the global model; the model itself where none is kept."""
    state: Message
    """Kept between rounds, and checkpointed."""
    scratch: dict[str, Any] = field(default_factory=dict)
    total_weight: float = 1.0
    """The sum of all clients' weights, which changes when a real site joins late."""
    named: Callable[[Weights], Mapping[str, Tensor]] = lambda weights: {}
    """Views of any weights' parameters, named and shaped as in the network."""
    classes: int = 0


class Part(Settings):
    """One idea of a method. Its fields are its settings; it keeps no state of its own."""

    name: ClassVar[str]
    """The section that holds its settings, and the prefix of its state and messages.
    The name of the class, in lower case, unless set."""
    trains_on: ClassVar[tuple[View, ...]] = ()
    """Views that join the shared forward pass."""
    looks_at: ClassVar[tuple[View, ...]] = ()
    """Views that it needs only as inputs."""
    replayable: ClassVar[bool] = True
    """Its `loss` and `correct` launch the same kernels at each step of a turn, and change nothing
    on the host, so a GPU may record them once. A class that defines either must say so itself."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls, "name"):
            cls.name = cls.__name__.lower()
        if {"loss", "correct"} & vars(cls).keys() and "replayable" not in vars(cls):
            cls.replayable = False

    @classmethod
    def __pydantic_on_complete__(cls) -> None:
        # Pydantic keeps the variables around a local class, and they would travel to the workers.
        cls.__pydantic_parent_namespace__ = None

    @property
    def is_active(self) -> bool:
        """A part with no weight is left out, so that it cannot change a bit."""
        return getattr(self, "weight", 1) != 0 and getattr(self, "mu", 1) != 0

    @property
    def uses_unlabelled(self) -> bool:
        return bool({*self.trains_on, *self.looks_at} - {"labelled"})

    # At a client, in this order.

    def begin(self, turn: Turn) -> None:
        """Prepare for the turn."""

    def select(self, turn: Turn, pools: Pools) -> Pools:
        """Choose the turn's images and targets."""
        return pools

    def loss(self, turn: Turn, step: Step) -> Tensor | None:
        """A term to add to the cross-entropy on the labelled batch."""
        return None

    def correct(self, turn: Turn, gradient: Tensor) -> None:
        """Change the gradient in place, before the optimiser's step."""

    def finish(self, turn: Turn) -> None:
        """Update the state and fill the outbox. Not called if there was nothing to train on."""

    def answer(self, turn: Turn) -> None:
        """Handle one request of this part's own exchange."""

    # At the server, in this order.

    def broadcast(self, server: Round) -> Message:
        """What every client finds in its inbox."""
        return Message()

    def accepts(self, model: Weights, outbox: Message) -> bool:
        """Whether a real site's outbox has the form that `absorb` needs."""
        return True

    def absorb(self, server: Round, update: Update) -> None:
        """Take in one reply."""

    def refine(self, server: Round, model: Weights) -> None:
        """Change the new global model in place, before it joins the running average."""

    def exchange(self, server: Round) -> Iterator[tuple[Weights, Message]]:
        """After aggregation: requests, each with one model, that the round's clients `answer`."""
        return iter(())

    def collect(self, server: Round, outbox: Message) -> None:
        """Take in one client's answer to such a request."""
