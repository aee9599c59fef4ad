"""The user's own network."""

import copy

import torch
from torch import Tensor, nn

from semifed.core.errors import SemifedError
from semifed.core.imports import import_object
from semifed.core.part import Output
from semifed.models.classifier import Classifier


class OwnHead(nn.Module):
    """For a network that classifies by itself. If it returns no features, its logits stand in."""

    def forward(self, returned: Tensor | tuple[Tensor, Tensor]) -> Output:
        if isinstance(returned, Tensor):
            return Output(returned, returned)
        return Output(returned[0], returned[1].flatten(1))


def user_network(network: nn.Module | str, classes: int) -> nn.Module:
    """A copy of a module, or what `module:callable` returns for the number of classes."""
    if isinstance(network, nn.Module):
        return copy.deepcopy(network).cpu().float()
    factory = import_object(network)
    try:
        built = factory(classes)
    except TypeError as error:
        raise SemifedError(
            f"'{network}' must take the number of classes as its one argument: {error}"
        ) from None
    if not isinstance(built, nn.Module):
        raise SemifedError(f"'{network}' returned a {type(built).__name__}, not a torch.nn.Module.")
    return built


def check_contract(model: Classifier, shape: tuple[int, int, int]) -> None:
    """One trial pass, which also gives lazy layers their size."""
    inputs = model.prepare(torch.zeros(2, *shape, dtype=torch.uint8))
    try:
        with torch.no_grad():
            logits = model.eval()(inputs).logits
    except (RuntimeError, TypeError, ValueError, KeyError, IndexError, AttributeError) as error:
        hint = (
            " Write .reshape for .view: inputs are channels-last."
            if "view size" in str(error)
            else ""
        )
        raise SemifedError(
            f"The network fails on a batch of shape {tuple(inputs.shape)}: {error}. It must return "
            f"logits, or (logits, features). To change the images' size, set image_size.{hint}"
        ) from None
    if logits.shape != (2, model.classes):
        raise SemifedError(
            f"For 2 images the network returns logits of shape {tuple(logits.shape)}, "
            f"but the data has {model.classes} classes."
        )
