"""A client's side of every exchange: a request comes in, a reply goes out."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import torch

from semifed.core.message import Message, Weights
from semifed.core.part import Part, Pools, Turn
from semifed.core.seeds import derive
from semifed.data.site import UNLABELLED, Site
from semifed.federation.client import Assignment, train
from semifed.federation.client_state import StateStore
from semifed.federation.feed import unlabelled_draws
from semifed.federation.interleaving import Answering, interleave
from semifed.federation.learner import Learner
from semifed.federation.recipe import Recipe
from semifed.federation.scores import Scores


class Responder:
    """Answers for any of its sites, and remembers nothing outside the state store."""

    def __init__(
        self, recipe: Recipe, learner: Learner, sites: Iterable[Site], store: StateStore
    ) -> None:
        self._recipe = recipe
        self._learners = [learner]
        self._sites = {site.name: site for site in sites}
        self._store = store

    def respond(self, client: str, request: Message) -> Message:
        (reply,) = self.respond_to_all([(client, request)])
        return reply

    def respond_to_all(self, requests: Sequence[tuple[str, Message]]) -> Iterator[Message]:
        tasks = (partial(self._answer, self._sites[name], request) for name, request in requests)
        return interleave(tasks, self._learners)

    def _answer(self, site: Site, request: Message, learner: Learner) -> Answering:
        learner.start_turn(torch.from_numpy(site.rows), site.truth)
        if request.values["exchange"] == "describe":
            return self._describe(site)
        if request.values["exchange"] == "evaluate":
            return self._evaluate(site, request, learner)
        return (yield from self._take_turn(site, request, learner))

    def _describe(self, site: Site) -> Message:
        labelled, unlabelled = site.pool_sizes
        held_out = {split: len(rows) for split, (rows, _) in site.held_out.items()}
        counts = {"labelled": labelled, "unlabelled": unlabelled}
        return Message(values=counts | {"held_out": held_out})

    def _evaluate(self, site: Site, request: Message, learner: Learner) -> Message:
        rows, labels = map(torch.from_numpy, site.held_out[request.values["split"]])
        # The last score is in float32, so that it is that of the saved model wherever it is used.
        final = request.values["final"]
        model = learner.frozen(Weights.read(request, "model"), full_precision=final)
        logits = torch.cat(list(learner.logits(model, rows))).cpu()
        return Scores.of(logits, labels, detailed=final).as_message()

    def _take_turn(self, site: Site, request: Message, learner: Learner) -> Answering:
        """Train, or answer the exchange of the part that it is named after."""
        values, recipe = request.values, self._recipe
        learner.normalise_by_batch(
            values["round"] - 1 < recipe.client.batch_statistics * recipe.rounds
        )
        saved = self._store.load(site.name, values["state_from"])
        labels = torch.from_numpy(site.labels)
        known = labels != UNLABELLED
        pools = Pools(known.nonzero()[:, 0], labels[known], (~known).nonzero()[:, 0])
        turns = [
            (part, self._turn(part, learner, site, request, pools, saved)) for part in recipe.parts
        ]

        reply = Message()
        if values["exchange"] == "train":
            self._seed_dropout(site, values["round"], learner.device)
            learner.flat.load(Weights.read(request, "model"))
            assignment = Assignment(site.name, values["round"], *values["scales"])
            if (yield from train(learner, recipe, turns, pools, assignment)):
                reply = learner.weights().as_message("model")
        state = Message()
        for part, turn in turns:
            if values["exchange"] == f"parts/{part.name}":
                part.answer(turn)
            reply |= turn.outbox.nested(f"parts/{part.name}")
            state |= turn.state.nested(part.name)
        if state or saved:
            keep = values["state_from"], values["state_checkpointed"]
            self._store.save(site.name, values["state_to"], state, keep)
            reply.values["state_saved"] = True
        return reply | learner.turn_log.summarise()

    def _turn(
        self,
        part: Part,
        learner: Learner,
        site: Site,
        request: Message,
        pools: Pools,
        saved: Message,
    ) -> Turn:
        recipe, round_number = self._recipe, request.values["round"]
        return Turn(
            round=round_number,
            rounds=recipe.rounds,
            trainee=learner,
            pools=pools,
            unlabelled_draws=unlabelled_draws(recipe, pools),
            start=Weights.read(request, "model"),
            seed=derive(recipe.seed, site.name, round_number, "part", part.name),
            state=saved.section(part.name),
            inbox=request.section(f"parts/{part.name}"),
        )

    def _seed_dropout(self, site: Site, round_number: int, device: torch.device) -> None:
        """Layers such as dropout draw from torch's global generators."""
        seed = derive(self._recipe.seed, site.name, round_number, "layers")
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
