"""SemiFed's pseudo-labels by a vote of the sites' models (Lin et al., 2021)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from semifed.core.message import Message, Weights
from semifed.core.part import Part, Pools, Round, Turn, Update
from semifed.core.settings import Count, Share


class Vote(Part):
    """An image on which enough of the K + 1 models agree joins the labelled pool for good.

    Every client sees every other client's model. They arrive one at a time, and an image that
    can no longer reach the votes it needs is not shown to the rest.
    """

    name = "vote"

    rounds: tuple[Count, ...] = (50, 100, 200)
    """The rounds that end in a vote (T_p). Spread over the run if left out."""
    thresholds: tuple[Share, ...] = (0.9, 0.85, 0.7)
    """The probability below which a model abstains (gamma_t): one, or one for each vote."""
    agreement: Count | Literal["all"] = "all"
    """The votes that an image needs, out of K + 1 (u). Scaled to the models that are present."""
    cap: Count | None = None
    """The most images that one client accepts in one vote, most confident first."""

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if not self.rounds or list(self.rounds) != sorted(set(self.rounds)):
            raise ValueError("vote.rounds must list one or more rounds, in rising order.")
        if len(self.thresholds) not in (1, len(self.rounds)):
            raise ValueError("vote.thresholds needs one value, or one for each of vote.rounds.")
        return self

    @property
    def uses_unlabelled(self) -> bool:
        return True

    def absorb(self, server: Round, update: Update) -> None:
        if server.number in self.rounds:
            server.scratch.setdefault("voters", []).append(update.weights)

    def exchange(self, server: Round) -> Iterator[tuple[Weights, Message]]:
        if "voters" not in server.scratch:
            return
        voters = [server.model, *server.scratch["voters"]]
        needed = len(voters)
        if self.agreement != "all":
            needed = -(-self.agreement * len(voters) // (server.clients + 1))
        for to_come, voter in zip(reversed(range(len(voters))), voters, strict=True):
            yield voter, Message(values={"needed": needed, "to_come": to_come})

    def select(self, turn: Turn, pools: Pools) -> Pools:
        state = turn.state.tensors
        if "accepted" not in state:
            return pools
        return replace(
            pools,
            labelled=torch.cat([pools.labelled, state["accepted"]]),
            labels=torch.cat([pools.labels, state["labels"]]),
            unlabelled=pools.unlabelled[~torch.isin(pools.unlabelled, state["accepted"])],
        )

    def answer(self, turn: Turn) -> None:
        state, needed = turn.state.tensors, turn.inbox.values["needed"]
        first_voter = turn.state.values.get("round") != turn.round
        candidates = self.select(turn, turn.pools).unlabelled if first_voter else state["open"]
        votes, support = self._ballots(turn, candidates)
        if not first_voter:
            votes, support = votes + state["votes"], support + state["support"]
        alive = votes.amax(1) + turn.inbox.values["to_come"] >= needed
        state.update(open=candidates[alive], votes=votes[alive], support=support[alive])
        turn.state.values["round"] = turn.round
        if turn.inbox.values["to_come"] == 0:
            self._accept(turn, state.pop("open"), state.pop("votes"), state.pop("support"))

    def _ballots(self, turn: Turn, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """One model's vote on each image, one-hot, and the probability that backs it."""
        threshold = self.thresholds[self.rounds.index(turn.round) % len(self.thresholds)]
        probabilities = turn.trainee.predict(turn.trainee.frozen(turn.start), candidates)
        confidence, choice = probabilities.max(1, keepdim=True)
        votes = torch.zeros_like(probabilities).scatter_(
            1, choice, (confidence >= threshold).float()
        )
        return votes, votes * confidence

    def _accept(self, turn: Turn, candidates: Tensor, votes: Tensor, support: Tensor) -> None:
        most, labels = votes.max(1)
        untied = ((votes == most[:, None]).sum(1) == 1).nonzero()[:, 0]
        confidence = support[untied, labels[untied]]
        chosen = untied[confidence.argsort(descending=True, stable=True)[: self.cap]]
        turn.trainee.log_pseudo_labels("accepted", candidates[chosen], labels[chosen])
        state = turn.state.tensors
        for key, new in (("accepted", candidates[chosen]), ("labels", labels[chosen])):
            state[key] = torch.cat([state.get(key, new[:0]), new])
