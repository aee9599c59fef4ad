"""SCAFFOLD (Karimireddy et al., 2020)."""

import torch
from torch import Tensor

from semifed.core.message import Message
from semifed.core.part import Part, Round, Turn, Update


class Scaffold(Part):
    """Adds c - c_k to each gradient.

    c_k is the mean raw gradient of the client's last turn: the paper's option II, in a form
    that survives momentum. c is the mean of every client's c_k, weighted as the models are.
    """

    name = "scaffold"

    def broadcast(self, server: Round) -> Message:
        zeros = torch.zeros_like(server.model.parameters)
        return Message({"control": server.state.tensors.setdefault("control", zeros)})

    def begin(self, turn: Turn) -> None:
        control = turn.inbox.tensors["control"]
        own = turn.state.tensors.setdefault("control", torch.zeros_like(control))
        parameters = turn.trainee.parameters
        turn.scratch.update(
            correction=(control - own).to(parameters.device),
            total=torch.zeros_like(parameters),
            steps=0,
        )

    def correct(self, turn: Turn, gradient: Tensor) -> None:
        turn.scratch["total"] += gradient
        turn.scratch["steps"] += 1
        gradient.add_(turn.scratch["correction"])

    def finish(self, turn: Turn) -> None:
        own = (turn.scratch["total"] / turn.scratch["steps"]).cpu()
        turn.outbox.tensors["change"] = own - turn.state.tensors["control"]
        turn.state.tensors["control"] = own

    def absorb(self, server: Round, update: Update) -> None:
        # Not in place: requests that are still to be sent hold this round's control.
        state = server.state.tensors
        state["control"] = state["control"] + update.share * update.message.tensors["change"]
