"""Pretrained backbones, through timm. It is imported late, since that takes seconds."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from semifed.core.errors import SemifedError, some, unknown

PREFIX = "timm:"
DEFAULT_BACKBONE = f"{PREFIX}vit_small_patch14_dinov2.lvd142m"


def _timm() -> ModuleType:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import timm

    return timm


@dataclass(frozen=True)
class Card:
    """What timm knows of a backbone without downloading it."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    side: int
    fixed_side: bool
    has_weights: bool


def look_up(name: str) -> Card:
    timm, name = _timm(), name.removeprefix(PREFIX)
    if not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models(include_tags="." in name))
    try:
        known = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        tagged = timm.list_models(f"{name.partition('.')[0]}.*", include_tags=True)
        raise unknown("timm model", name, tagged) from None
    return Card(
        known.mean, known.std, known.input_size[1], known.fixed_input_size, known.has_weights
    )


class Backbone(nn.Module):
    """A timm network up to its features, which leave with a mean square of 1.

    A transformer gives its class token and the mean of its patches, which together probe better.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        is_transformer = type(network).__name__ == "VisionTransformer"
        self.two_poolings = is_transformer and network.global_pool == "token"
        self.features: int = network.head_hidden_size * (1 + self.two_poolings)

    def forward(self, images: Tensor) -> Tensor:
        if self.two_poolings:
            tokens = self.network.forward_features(images)
            pooled = torch.stack(
                [tokens[:, 0], tokens[:, self.network.num_prefix_tokens :].mean(1)], 1
            )
        else:
            pooled = self.network(images)[:, None]
        return functional.layer_norm(pooled.float(), pooled.shape[2:]).flatten(1)


def timm_backbone(name: str, side: int, weights: str | bool) -> Backbone:
    """`weights` is True to download them, False for random ones, or a local file."""
    card = look_up(name)
    size = {"img_size": side} if card.fixed_side and side != card.side else {}
    create = partial(_timm().create_model, name.removeprefix(PREFIX), num_classes=0, **size)
    try:
        if isinstance(weights, str):
            network = _from_file(create, Path(weights).expanduser(), name)
        else:
            network = _downloaded(create, name, card) if weights else create()
        backbone = Backbone(network).eval()
        with torch.no_grad():
            backbone(torch.zeros(1, 3, side, side))
    except (TypeError, AssertionError, RuntimeError) as error:
        raise SemifedError(
            f"{name} does not take images of {side} pixels ({error}). Use --image-size {card.side}."
        ) from None
    return backbone


def _downloaded(create: Callable[..., nn.Module], name: str, card: Card) -> nn.Module:
    if not card.has_weights:
        raise SemifedError(
            f"timm has no pretrained weights for {name}. Pass --weights, or --set pretrained=false."
        )
    try:
        return create(pretrained=True)
    except TypeError, AssertionError:
        raise
    except Exception as error:  # The hub's client has many errors of its own.
        raise SemifedError(
            f"Could not get the pretrained weights of {name} ({_brief(error)}). Download them "
            "elsewhere and pass the file with --weights, or train from scratch with --model "
            "compact."
        ) from None


def _from_file(create: Callable[..., nn.Module], file: Path, name: str) -> nn.Module:
    """timm passes over tensors that the file lacks. Those are still at their random start."""
    if not file.is_file():
        raise SemifedError(f"There is no weights file '{file}'. Check the path.")
    with torch.random.fork_rng(devices=()):
        random_start = create().state_dict()
    try:
        network = create(
            pretrained=True, pretrained_cfg_overlay={"file": str(file), "custom_load": False}
        )
    except pickle.UnpicklingError:
        raise SemifedError(
            f"'{file}' is damaged, or holds more than tensors, which could run code."
        ) from None
    except Exception as error:  # So have the loaders of each file format.
        raise SemifedError(
            f"The weights in '{file}' do not load into {name}: {_brief(error)}"
        ) from None
    lacking = [
        key
        for key, tensor in network.named_parameters()
        if tensor.min() < tensor.max() and tensor.equal(random_start[key])
    ]
    if lacking:
        raise SemifedError(
            f"The weights in '{file}' do not load into {name}: they lack {some(lacking, 3)}."
        )
    return network


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
