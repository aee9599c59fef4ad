"""How each kind of model is trained. COMPACT and FROZEN were tuned, on validation data."""

from dataclasses import dataclass, field
from typing import Any

from semifed.models.spec import COMPACTS, ModelSpec

Section = dict[str, Any]

# Clients that do the optimising themselves, for a server that takes their mean.
LEADING_CLIENT = {
    "lr": 0.03,
    "momentum": 0.9,
    "nesterov": True,
    "weight_decay": 5e-4,
    "schedule": "cosine",
}
# Clients that only probe the gradient, for a server whose steps have a set length.
PROBING_CLIENT = {"lr": 0.04}
ADAMW_CLIENT = {"lr": 1e-3, "schedule": "cosine"}
LIGHT_AUGMENTATION = {"operations": 1, "magnitude": 0.7, "cutout": 0.4}
# An image's site hints at its class. With offsets, the student can safely learn from that.
LONG_RUN_TEACHER = {"start": 0.12, "prior": 0.8, "adjust": 0.0, "offset_lr": 0.15}
SERVERS: dict[str, Section] = {
    "sgd": {},
    "adam": {"lr": 0.005, "momentum": 0.7, "schedule": "linear", "average": 0.9},
    "muon": {
        "lr": 0.22,
        "vector_lr": 0.02,
        "momentum": 0.6,
        "schedule": "linear",
        "warmup": 4,
        "average": 0.9,
    },
}


@dataclass(frozen=True)
class Style:
    server_optimizer: str
    work: float | None
    """What an effort of 1 spends on a set of CIFAR-10's size, in forward passes of one image.
    If None, effort scales the rounds."""
    client: Section = field(default_factory=dict)
    augment: Section = field(default_factory=dict)
    teacher: Section = field(default_factory=dict)
    grows: bool = False
    """Its width, its batches and the strength of its augmentation follow the work."""
    rounds: tuple[int, int] = (30, 300)
    """The fewest and the most, at an effort of 1."""
    fewest_steps: int = 2
    most_clients: int | None = None
    """In a round. More are sampled."""


def _batches(size: int) -> Section:
    return {"batch_size": size, "unlabelled_batch_size": size, "label_smoothing": 0.1}


COMPACT = Style(
    "muon",
    4e6,
    {"label_smoothing": 0.1},
    teacher={"warm_up": 4, "weight": 2.0},
    grows=True,
    fewest_steps=1,
)
FROM_SCRATCH = Style("sgd", 3.4e6)
FROZEN = Style(
    "adam",
    None,
    # Hundreds of correlated features make the loss steep, so a second local step needs a low rate.
    _batches(128) | {"lr": 0.002},
    {"feature_dropout": 0.4, "strong_labelled": 1.0},
    rounds=(60, 60),
    fewest_steps=1,
)
FINE_TUNED = Style(
    "sgd",
    1e5,
    _batches(16) | {"optimizer": "adamw", "backbone_lr": 0.03},
    rounds=(20, 100),
    most_clients=10,
)


def style_of(spec: ModelSpec, *, pretrained: bool) -> Style:
    if spec.from_timm and pretrained:
        return FROZEN if spec.frozen else FINE_TUNED
    return COMPACT if spec.name in COMPACTS else FROM_SCRATCH
