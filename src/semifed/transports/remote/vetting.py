"""Whether a reply from another machine is fit to use."""

import re
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated

import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from semifed.core.errors import SemifedError
from semifed.core.message import Message, Weights
from semifed.core.part import Part
from semifed.federation.roster import Member
from semifed.federation.scores import TEMPERATURES

# Honest changes differ by the ratio of the sites' steps, at most.
ABSURD_RATIO = 1000
OWN_LOG_KEYS = re.compile(r"round|clients|skipped|dropped|absent|seconds|bytes_sent|.*accuracy")

Total = Annotated[int, Field(ge=0, le=10**12)]
LogKey = Annotated[str, Field(max_length=100)]
Mean = Annotated[float, Field(ge=-1e30, le=1e30)]


class _Log(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    means: Annotated[dict[LogKey, Mean], Field(max_length=100)]
    pseudo_labels: Annotated[
        dict[LogKey, Annotated[list[Total], Field(min_length=3, max_length=3)]],
        Field(max_length=100),
    ]


def check_turn(reply: Message, start: Weights, parts: Sequence[Part]) -> None:
    """Raises SemifedError with what is wrong."""
    _check_finite(reply)
    try:
        log = _Log.model_validate(reply.values)
    except ValidationError:
        raise SemifedError("its log is malformed, or its loss is not finite") from None
    if any(map(OWN_LOG_KEYS.fullmatch, (*log.means, *log.pseudo_labels))):
        raise SemifedError("its log uses a name that is the coordinator's")
    if not (model := reply.section("model")):
        return
    if _layout(model.tensors) != _layout(start._asdict()):
        raise SemifedError("its model has the wrong shapes")
    for part in parts:
        if not part.accepts(start, reply.section(f"parts/{part.name}")):
            raise SemifedError(f"its message for {part.name} has the wrong shapes")


def check_scores(reply: Message, images: int, classes: int) -> None:
    _check_finite(reply)
    correct = reply.values.get("correct")
    allowed = {
        "confusion": ((classes, classes), torch.int64),
        "losses": ((len(TEMPERATURES),), torch.float32),
    }
    confusion = reply.tensors.get("confusion")
    if not (
        type(correct) is type(reply.values.get("images")) is int
        and 0 <= correct <= reply.values["images"] == images
        and _layout(reply.tensors).items() <= allowed.items()
        and (confusion is None or (confusion.min() >= 0 and confusion.double().sum() == images))
    ):
        raise SemifedError("its scores do not add up")


def check_claim(name: str, members: Mapping[str, Member]) -> None:
    """A site's weight in the average and in the score is only its own word."""
    if name not in members:
        raise SemifedError("it has been removed")
    sizes = {
        key: member.labelled + member.unlabelled + sum(member.held_out.values())
        for key, member in members.items()
    }
    own = sizes.pop(name)
    if own > ABSURD_RATIO * max(sizes.values(), default=own):
        raise SemifedError(f"its weight is absurd: it claims {own:,} images")


def absurd_changes(replies: Mapping[str, Message], start: Weights) -> list[str]:
    """Those with a change, to the model or for a part, far longer than the others' are."""
    before = start.as_message("model").tensors
    lengths: dict[str, dict[str, float]] = defaultdict(dict)
    for name, reply in replies.items():
        for key, tensor in reply.tensors.items():
            if tensor.is_floating_point():
                lengths[key][name] = float((tensor.float() - before.get(key, 0)).norm())
    absurd = set()
    for by_site in lengths.values():
        for name, length in by_site.items():
            others = [other for key, other in by_site.items() if key != name and other]
            usual = statistics.median_high(others or [length])
            if length == torch.inf or length > ABSURD_RATIO * usual:
                absurd.add(name)
    return sorted(absurd)


def _layout(tensors: Mapping[str, torch.Tensor]) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
    return {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in tensors.items()}


def _check_finite(reply: Message) -> None:
    if not all(tensor.float().isfinite().all() for tensor in reply.tensors.values()):
        raise SemifedError("it holds values that are not finite")
