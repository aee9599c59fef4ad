"""Simulated clients in the server's own process."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from semifed.core.message import Message
from semifed.data.site import Site
from semifed.data.views import StoredData
from semifed.federation.client_state import StateStore
from semifed.federation.lane import release_old_lanes
from semifed.federation.learner import Learner
from semifed.federation.recipe import Recipe
from semifed.federation.responder import Responder
from semifed.models.classifier import Classifier


@dataclass(frozen=True)
class Simulation:
    """What a process needs to answer for the simulated clients. The images stay in their file."""

    recipe: Recipe
    model: Classifier
    data: StoredData
    sites: Sequence[Site]
    state_folder: Path
    threads: int = 1
    deterministic: bool = False

    def responder(self, device: torch.device) -> Responder:
        """Takes over `model`."""
        release_old_lanes()
        learner = Learner(self.model, self.data.open(device), device, self.recipe)
        return Responder(self.recipe, learner, self.sites, StateStore(self.state_folder))


class LocalTransport:
    def __init__(self, responder: Responder) -> None:
        self._responder = responder

    def exchange(
        self, shared: Message, requests: Mapping[str, Message]
    ) -> Iterator[tuple[str, Message]]:
        whole = [(client, shared | request) for client, request in requests.items()]
        return zip(requests, self._responder.respond_to_all(whole), strict=True)
