"""What the server knows of its clients: totals, and the weights that follow from them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from semifed.core.message import Message
from semifed.core.seeds import numpy_generator
from semifed.federation.recipe import Recipe
from semifed.federation.transport import Transport


@dataclass(frozen=True)
class Member:
    labelled: int
    unlabelled: int
    held_out: Mapping[str, int]


def call_roll(transport: Transport, names: Iterable[str]) -> dict[str, Member]:
    requests = {name: Message() for name in names}
    replies = transport.exchange(Message(values={"exchange": "describe"}), requests)
    return {name: Member(**reply.values) for name, reply in replies}


class Roster:
    """The clients that hold something that the method can train on."""

    def __init__(self, members: Mapping[str, Member], recipe: Recipe) -> None:
        self._recipe = recipe
        pools = {
            name: (member.labelled, member.unlabelled * recipe.uses_unlabelled)
            for name, member in members.items()
        }
        self._pools = {name: sizes for name, sizes in pools.items() if any(sizes)}
        self._totals = [sum(sizes[pool] for sizes in pools.values()) for pool in (0, 1)]
        self.total_weight = math.fsum(map(self.weight, self._pools))

    def __len__(self) -> int:
        return len(self._pools)

    def _pool_shares(self, name: str) -> list[float]:
        return [
            size / max(total, 1)
            for size, total in zip(self._pools[name], self._totals, strict=True)
        ]

    def weight(self, name: str) -> float:
        if self._recipe.server.weighting == "pools" and all(self._totals):
            return sum(self._pool_shares(name)) / 2
        return 1 if self._recipe.server.weighting == "equal" else sum(self._pools[name])

    def share(self, name: str) -> float:
        return self.weight(name) / self.total_weight

    def scales(self, name: str) -> list[float]:
        """Factors for its two losses, such that every image of a pool counts the same."""
        if self._recipe.server.weighting == "pools" and all(self._totals):
            return [share / self.weight(name) for share in self._pool_shares(name)]
        return [1.0, 1.0]

    def sample(self, round_number: int) -> list[str]:
        """The round's clients, largest first, so that no long turn is left until last."""
        names = sorted(self._pools)
        wanted = self._recipe.clients_per_round
        if wanted and wanted < len(names):
            rng = numpy_generator(self._recipe.seed, round_number, "sample")
            names = [
                names[index] for index in sorted(rng.choice(len(names), wanted, replace=False))
            ]
        return sorted(names, key=lambda name: -sum(self._pools[name]))
