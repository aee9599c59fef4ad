"""SCAFFOLD (Karimireddy et al., 2020)."""

import torch
from torch import Tensor

from semifed.core.message import Message, Weights
from semifed.core.part import Part, Round, Turn, Update


class Scaffold(Part):
    """Adds c - c_k to each gradient.

    c_k is the mean raw gradient of the client's last turn: the paper's option II, in a form
    that survives momentum. c is the mean of every client's c_k, weighted as the models are.
    """

    name = "scaffold"
    replayable = True

    def broadcast(self, server: Round) -> Message:
        zeros = torch.zeros_like(server.model.parameters)
        control = server.state.tensors.get("control", zeros)
        # A site that joins late adds a c_k of zero to the mean.
        before = server.state.values.get("total_weight", server.total_weight)
        server.state.values["total_weight"] = server.total_weight
        server.state.tensors["control"] = control * (before / server.total_weight)
        return Message({"control": server.state.tensors["control"]})

    def begin(self, turn: Turn) -> None:
        control = turn.inbox.tensors["control"]
        own = turn.state.tensors.setdefault("control", torch.zeros_like(control))
        parameters = turn.trainee.parameters
        turn.scratch.update(
            correction=(control - own).to(parameters.device),
            total=torch.zeros_like(parameters),
            steps=parameters.new_zeros(()),
        )

    def correct(self, turn: Turn, gradient: Tensor) -> None:
        turn.scratch["total"] += gradient
        turn.scratch["steps"] += 1
        gradient.add_(turn.scratch["correction"])

    def finish(self, turn: Turn) -> None:
        own = (turn.scratch["total"] / turn.scratch["steps"]).cpu()
        turn.outbox.tensors["change"] = own - turn.state.tensors["control"]
        turn.state.tensors["control"] = own

    def accepts(self, model: Weights, outbox: Message) -> bool:
        change, like = outbox.tensors.get("change"), model.parameters
        return change is not None and (change.shape, change.dtype) == (like.shape, like.dtype)

    def absorb(self, server: Round, update: Update) -> None:
        # Not in place: requests that are still to be sent hold this round's control.
        state = server.state.tensors
        state["control"] = state["control"] + update.share * update.message.tensors["change"]
