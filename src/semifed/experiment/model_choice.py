"""Which network a run trains, and at what image size."""

from semifed.core.errors import SemifedError
from semifed.core.progress import Reporter
from semifed.data.catalogue import Catalogue
from semifed.data.decoding import typical_shape
from semifed.models.spec import BUILT_IN, ModelSpec
from semifed.recipes.config import Config

LARGEST_SIDE_FROM_SCRATCH = 64
# Fixed, because a federation cannot pool its images to measure them.
PIXEL_MEAN, PIXEL_STD = 0.47, 0.25
MOON_PROJECTION = 256


def choose_model(config: Config, catalogue: Catalogue, reporter: Reporter) -> ModelSpec:
    native = typical_shape(catalogue)
    name = config.model
    if name == "auto":
        name = "compact"
        reporter.note(
            f"Model: compact, trained from scratch, since the images are only {native.side} "
            "pixels wide."
        )
    if config.width and name != "compact":
        raise SemifedError(f"width applies only to the compact model, and this run's is {name}.")
    if config.projection and name not in BUILT_IN:
        raise SemifedError("Your own network brings its own head, so projection cannot be set.")
    projection = MOON_PROJECTION if name in BUILT_IN and name != "compact" else 0
    return ModelSpec(
        name=name,
        classes=tuple(catalogue.classes),
        side=config.image_size or max(2, min(native.side, LARGEST_SIDE_FROM_SCRATCH)),
        channels=native.channels,
        mean=_for_each_channel("pixel_mean", config.pixel_mean or (PIXEL_MEAN,), native.channels),
        std=_for_each_channel("pixel_std", config.pixel_std or (PIXEL_STD,), native.channels),
        projection=projection if config.projection is None else config.projection,
        width=config.width or 64,
    )


def _for_each_channel(key: str, values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    if len(values) not in (1, channels):
        raise SemifedError(
            f"{key} has {len(values)} values, but the images have {channels} channels."
        )
    return values * (channels // len(values))


def model_settings(spec: ModelSpec) -> dict[str, object]:
    """The settings that would choose `spec` again."""
    return {
        "model": spec.name,
        "image_size": spec.side,
        "pixel_mean": spec.mean,
        "pixel_std": spec.std,
        "projection": spec.projection,
        "width": spec.width if spec.name == "compact" else None,
    }
