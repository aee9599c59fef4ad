"""A client's side of every exchange: a request comes in, a reply goes out."""

from collections.abc import Iterable

import torch

from semifed.core.message import Message, Weights
from semifed.core.part import Part, Pools, Turn
from semifed.core.seeds import derive
from semifed.data.site import UNLABELLED, Site
from semifed.federation.client import Assignment, train, unlabelled_draws
from semifed.federation.client_state import StateStore
from semifed.federation.learner import Learner
from semifed.federation.recipe import Recipe
from semifed.federation.scores import Scores


class Responder:
    """Answers for any of its sites, and remembers nothing outside the state store."""

    def __init__(
        self, recipe: Recipe, learner: Learner, sites: Iterable[Site], store: StateStore
    ) -> None:
        self._recipe = recipe
        self._learner = learner
        self._sites = {site.name: site for site in sites}
        self._store = store
        learner.model.train()

    def respond(self, client: str, request: Message) -> Message:
        site = self._sites[client]
        self._learner.start_turn(torch.from_numpy(site.rows))
        answer = {"describe": self._describe, "evaluate": self._evaluate}
        return answer.get(request.values["exchange"], self._take_turn)(site, request)

    def _describe(self, site: Site, request: Message) -> Message:
        labelled, unlabelled = site.pool_sizes
        held_out = {split: len(rows) for split, (rows, _) in site.held_out.items()}
        counts = {"labelled": labelled, "unlabelled": unlabelled}
        return Message(values=counts | {"held_out": held_out})

    def _evaluate(self, site: Site, request: Message) -> Message:
        rows, labels = map(torch.from_numpy, site.held_out[request.values["split"]])
        # The last score is in float32, so that it is that of the saved model wherever it is used.
        final = request.values["final"]
        model = self._learner.frozen(Weights.read(request, "model"), full_precision=final)
        logits = torch.cat(list(self._learner.logits(model, rows))).cpu()
        return Scores.of(logits, labels, detailed=final).as_message()

    def _take_turn(self, site: Site, request: Message) -> Message:
        """Train, or answer the exchange of the part that it is named after."""
        values, learner = request.values, self._learner
        saved = self._store.load(site.name, values["state_from"])
        labels = torch.from_numpy(site.labels)
        known = labels != UNLABELLED
        pools = Pools(known.nonzero()[:, 0], labels[known], (~known).nonzero()[:, 0])
        turns = [
            (part, self._turn(part, site, request, pools, saved)) for part in self._recipe.parts
        ]

        reply = Message()
        if values["exchange"] == "train":
            self._seed_dropout(site, values["round"])
            learner.flat.load(Weights.read(request, "model"))
            assignment = Assignment(site.name, values["round"], *values["scales"])
            if train(learner, self._recipe, turns, pools, assignment):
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
        return reply | learner.turn_log.summarise(site)

    def _turn(self, part: Part, site: Site, request: Message, pools: Pools, saved: Message) -> Turn:
        recipe, round_number = self._recipe, request.values["round"]
        return Turn(
            round=round_number,
            rounds=recipe.rounds,
            trainee=self._learner,
            pools=pools,
            unlabelled_draws=unlabelled_draws(recipe, pools),
            start=Weights.read(request, "model"),
            seed=derive(recipe.seed, site.name, round_number, "part", part.name),
            state=saved.section(part.name),
            inbox=request.section(f"parts/{part.name}"),
        )

    def _seed_dropout(self, site: Site, round_number: int) -> None:
        """Layers such as dropout draw from torch's global generators."""
        seed = derive(self._recipe.seed, site.name, round_number, "layers")
        torch.default_generator.manual_seed(seed)
        device = self._learner.device
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
