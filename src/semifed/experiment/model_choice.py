"""Which network a run trains, and at what image size."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from semifed.core.errors import SemifedError
from semifed.core.part import Part
from semifed.core.progress import Reporter
from semifed.data.images import Shape
from semifed.models import pretrained
from semifed.models.spec import BUILT_IN, COMPACTS, ModelSpec
from semifed.models.storage import read_spec
from semifed.recipes.config import Config
from semifed.recipes.length import compact_width
from semifed.runs.saved_model import SavedModel

LARGEST_SIDE_FROM_SCRATCH = 64
# On a CPU and on a GPU. Each is a whole number of patches, or of the usual stride of 32.
PRETRAINED_SIDES = {"patch14": (140, 224), "other": (160, 224)}
# Fixed, because a federation cannot pool its images to measure them.
PIXEL_MEAN, PIXEL_STD = 0.47, 0.25
MOON_PROJECTION = 256


def _automatic_model(native: Shape) -> str:
    return "compact" if native.side <= LARGEST_SIDE_FROM_SCRATCH else pretrained.DEFAULT_BACKBONE


def automatic_shape(native: Shape, device: torch.device, name: str = "auto") -> Shape:
    name = _automatic_model(native) if name == "auto" else name
    if not name.startswith(pretrained.PREFIX):
        return native._replace(side=max(2, min(native.side, LARGEST_SIDE_FROM_SCRATCH)))
    sides = PRETRAINED_SIDES["patch14" if "patch14" in name else "other"]
    return native._replace(side=sides[device.type != "cpu"], channels=3)


def choose_model(
    config: Config,
    classes: Sequence[str],
    native_shape: Callable[[], Shape],
    parts: Sequence[Part],
    earlier: SavedModel | None,
    device: torch.device,
    reporter: Reporter,
) -> ModelSpec:
    if earlier:
        spec = _continued(config, read_spec(earlier.path))
        reporter.note(f"Model: {spec.name}, from the weights in {earlier.path}.")
    else:
        native = native_shape()
        spec = _fresh(config, native, device, has_moon=any(part.name == "moon" for part in parts))
        if config.model == "auto":
            reporter.note(_reason(spec, native))
    _refuse_what_cannot_apply(config, spec)
    return spec.model_copy(update={"classes": tuple(classes)})


def _reason(spec: ModelSpec, native: Shape) -> str:
    if not spec.from_timm:
        return (
            f"Model: compact, from scratch, because images of {native.side} pixels are too small "
            "for a pretrained backbone."
        )
    return (
        f"Model: {spec.name}, {'frozen' if spec.frozen else 'fine-tuned'}, at {spec.side} pixels, "
        "because on photos with few labels a pretrained backbone does far better than training "
        "from scratch."
    )


def _fresh(config: Config, native: Shape, device: torch.device, *, has_moon: bool) -> ModelSpec:
    name = _automatic_model(native) if config.model == "auto" else config.model
    side, channels, *_ = automatic_shape(native, device, name)
    mean: tuple[float, ...] = (PIXEL_MEAN,)
    std: tuple[float, ...] = (PIXEL_STD,)
    projects, frozen = name in BUILT_IN and name not in COMPACTS, False
    if name.startswith(pretrained.PREFIX):
        card = pretrained.look_up(name)
        mean, std = card.mean, card.std
        frozen = config.pretrained if config.frozen is None else config.frozen
        projects = frozen and has_moon
        # Windowed transformers and their like work only near the size that they were built for.
        if card.side < side or (card.fixed_side and "vit_" not in name and "deit" not in name):
            side = card.side
    return ModelSpec(
        name=name,
        classes=(),
        side=config.image_size or side,
        channels=channels,
        crop=config.crop is not False,
        white=config.white or native.white,
        mean=_for_each_channel("pixel_mean", config.pixel_mean or mean, channels),
        std=_for_each_channel("pixel_std", config.pixel_std or std, channels),
        projection=MOON_PROJECTION * projects if config.projection is None else config.projection,
        width=config.width or compact_width(config.effort),
        frozen=frozen,
    )


def _continued(config: Config, earlier: ModelSpec) -> ModelSpec:
    for key, value in model_settings(earlier).items():
        if key != "frozen" and getattr(config, key) not in (None, "auto", value):
            raise SemifedError(f"The model that --init names has {key}={value}. Leave {key} out.")
    if config.weights:
        raise SemifedError("--init brings the backbone's weights too. Leave --weights out.")
    frozen = earlier.frozen if config.frozen is None else config.frozen
    return earlier.model_copy(update={"frozen": frozen, "temperature": 1.0})


def _refuse_what_cannot_apply(config: Config, spec: ModelSpec) -> None:
    needs = {
        "width": (spec.name in COMPACTS, "the compact model"),
        "projection": (spec.name in BUILT_IN or spec.from_timm, "a built-in or timm model"),
        "weights": (spec.from_timm, "--model timm:NAME"),
        "frozen": (spec.from_timm and config.pretrained, "a pretrained timm model"),
        "feature_views": (spec.frozen, "a frozen backbone"),
    }
    for key, (applies, need) in needs.items():
        if getattr(config, key) and not applies:
            raise SemifedError(f"The setting {key} needs {need}, and this run trains {spec.name}.")


def _for_each_channel(key: str, values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    if len(values) not in (1, channels):
        raise SemifedError(
            f"{key} has {len(values)} values, but the images have {channels} channels."
        )
    return values * (channels // len(values))


def model_settings(spec: ModelSpec) -> dict[str, Any]:
    """The settings that would choose `spec` again."""
    return {
        "model": spec.name,
        "image_size": spec.side,
        "crop": spec.crop,
        "pixel_mean": spec.mean,
        "pixel_std": spec.std,
        "white": spec.white,
        "projection": spec.projection,
        "width": spec.width if spec.name in COMPACTS else None,
        "frozen": spec.frozen,
    }
