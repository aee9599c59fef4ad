"""The server loop's one round. It sees only what a real server would."""

import math
from collections.abc import Iterator, Mapping, Sequence

from semifed.core.errors import DivergedError
from semifed.core.message import Message, Weights
from semifed.core.part import Round, Update
from semifed.data.site import HoldOut
from semifed.federation.recipe import Recipe
from semifed.federation.roster import Member, Roster
from semifed.federation.round_log import RoundLog
from semifed.federation.scores import Scores, Verdict
from semifed.federation.transport import Transport
from semifed.models.flat import Slot, by_name


class Server:
    def __init__(
        self,
        recipe: Recipe,
        start: Weights,
        slots: Sequence[Slot],
        classes: int,
        members: Mapping[str, Member],
        transport: Transport,
    ) -> None:
        self.roster = Roster(members, recipe)
        self.model = self.average = start
        self.state_versions: dict[str, str] = {}
        """For each client that keeps state, the version that its last accepted reply saved."""
        self._checkpointed_versions: dict[str, str] = {}
        self._recipe = recipe
        self._slots = slots
        self._classes = classes
        self._transport = transport
        self._optimiser_state = Message()
        self._part_states = {part.name: Message() for part in recipe.parts}

    def enrol(self, members: Mapping[str, Member]) -> None:
        self.roster = Roster(members, self._recipe)

    def play_round(self, number: int) -> RoundLog:
        recipe, log = self._recipe, RoundLog()
        views = {
            part.name: Round(
                number,
                recipe.rounds,
                len(self.roster),
                self.model,
                self.average,
                self._part_states[part.name],
                total_weight=self.roster.total_weight,
                named=lambda weights: by_name(weights.parameters, self._slots),
                classes=self._classes,
            )
            for part in recipe.parts
        }
        # Whoever misses one of the round's requests is left out of the rest.
        clients = self.roster.sample(number)
        self._train(number, clients, views, log)

        asked = 0
        for part in recipe.parts:
            view, exchange = views[part.name], f"parts/{part.name}"
            view.model, view.average = self.model, self.average
            for model, message in part.exchange(view):
                asked += 1
                request = model.as_message("model") | message.nested(exchange)
                for _, reply in self._ask(exchange, request, clients, number, asked, log):
                    part.collect(view, reply.section(exchange))
            self._part_states[part.name] = view.state
        return log

    def _train(
        self, number: int, clients: list[str], views: dict[str, Round], log: RoundLog
    ) -> None:
        recipe = self._recipe
        request = self.model.as_message("model")
        for part in recipe.parts:
            request |= part.broadcast(views[part.name]).nested(f"parts/{part.name}")
        mean = recipe.server.combiner(self.model)
        for client, reply in self._ask("train", request, clients, number, 0, log):
            if not reply.section("model"):
                log.skipped.append(client)
                continue
            weights = Weights.read(reply, "model")
            if not (
                weights.is_finite() and all(map(math.isfinite, reply.values["means"].values()))
            ):
                raise DivergedError(
                    f"The loss of client '{client}' is not finite in round {number}."
                )
            log.trained.append(client)
            mean.add(weights, self.roster.weight(client))
            share, (_, scale) = self.roster.share(client), self.roster.scales(client)
            for part in recipe.parts:
                outbox = reply.section(f"parts/{part.name}")
                part.absorb(views[part.name], Update(weights, share, outbox, scale))
        if log.trained:
            self.model = recipe.server.apply(
                self.model, mean.change(), self._optimiser_state, self._slots, number, recipe.rounds
            )
            for part in recipe.parts:
                part.refine(views[part.name], self.model)
            if not self.model.is_finite():
                raise DivergedError(f"The server's step is not finite in round {number}.")
            self.average = recipe.server.next_average(self.average, self.model, number)

    def _ask(
        self,
        exchange: str,
        shared: Message,
        clients: list[str],
        number: int,
        index: int,
        log: RoundLog,
    ) -> Iterator[tuple[str, Message]]:
        """Leaves in `clients` those that replied."""
        version = f"{number}-{index}"
        shared |= Message(values={"exchange": exchange, "round": number, "state_to": version})
        requests = {
            client: Message(
                values={
                    "scales": self.roster.scales(client),
                    "state_from": self.state_versions.get(client),
                    "state_checkpointed": self._checkpointed_versions.get(client),
                }
            )
            for client in clients
        }
        log.bytes_sent += shared.payload_bytes * len(clients)
        clients.clear()
        for client, reply in self._transport.exchange(shared, requests):
            clients.append(client)
            log.bytes_sent += reply.payload_bytes
            log.add(reply)
            if reply.values.get("state_saved"):
                self.state_versions[client] = version
            yield client, reply

    def evaluate(self, split: HoldOut, judges: Sequence[str], *, final: bool = False) -> Verdict:
        """Each judge scores the model on its own hold-out, and returns totals."""
        values = {"exchange": "evaluate", "split": split, "final": final}
        shared = self.average.as_message("model") | Message(values=values)
        total, by_site, classes = Scores(), {}, {}
        for judge, reply in self._transport.exchange(shared, {name: Message() for name in judges}):
            scores = Scores.read(reply)
            total, by_site[judge] = total + scores, Scores(scores.images, scores.correct)
            if scores.confusion is not None:
                classes[judge] = scores.confusion.sum(1)
        return Verdict(total, by_site, classes)

    def snapshot(self) -> Message:
        snapshot = self.model.as_message("model") | self._optimiser_state.nested("optimiser")
        if self._recipe.server.average:
            snapshot |= self.average.as_message("average")
        for name, state in self._part_states.items():
            snapshot |= state.nested(f"parts/{name}")
        return snapshot | Message(values={"state_versions": dict(self.state_versions)})

    def mark_checkpointed(self) -> None:
        """The last snapshot is safely on disk, so clients may drop their older state."""
        self._checkpointed_versions = dict(self.state_versions)

    def restore(self, snapshot: Message) -> None:
        self.model = Weights.read(snapshot, "model")
        self.average = Weights.read(snapshot, "average" if self._recipe.server.average else "model")
        self._optimiser_state = snapshot.section("optimiser")
        self._part_states = {name: snapshot.section(f"parts/{name}") for name in self._part_states}
        self.state_versions = dict(snapshot.values["state_versions"])
        self.mark_checkpointed()
