"""Everything that the two loops need to know, as plain data."""

from dataclasses import dataclass, field

from semifed.core.part import Part, View
from semifed.federation.local_training import LocalTraining
from semifed.federation.server_step import ServerStep

_VIEWS: tuple[View, ...] = ("labelled", "weak", "strong")


@dataclass(frozen=True)
class Recipe:
    rounds: int
    parts: tuple[Part, ...] = ()
    client: LocalTraining = field(default_factory=LocalTraining)
    server: ServerStep = field(default_factory=ServerStep)
    local_steps: int | None = None
    """If None, `local_epochs` sets the length of a turn."""
    local_epochs: int = 1
    clients_per_round: int | None = None
    precision: str = "float32"
    seed: int = 0
    fewest_images: int = 0
    """A client sits out a turn that would train on fewer."""
    graphs: bool = False
    """On CUDA, steps are replayed as graphs."""

    @property
    def trained_views(self) -> tuple[View, ...]:
        wanted = {"labelled", *(view for part in self.parts for view in part.trains_on)}
        return tuple(view for view in _VIEWS if view in wanted)

    @property
    def views(self) -> tuple[View, ...]:
        wanted = {*self.trained_views, *(view for part in self.parts for view in part.looks_at)}
        return tuple(view for view in _VIEWS if view in wanted)

    @property
    def draws_unlabelled(self) -> bool:
        return len(self.views) > 1

    @property
    def uses_unlabelled(self) -> bool:
        return any(part.uses_unlabelled for part in self.parts)

    def steps(self, labelled: int, unlabelled: int) -> int:
        """The length of the turn of a client with pools of these sizes."""
        epoch = self.client.steps_in_epoch(labelled, unlabelled * self.draws_unlabelled)
        return (self.local_steps or self.local_epochs * epoch) if epoch else 0
