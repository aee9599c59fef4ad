"""Every setting of a run. What is left out is chosen to suit the data, the model and the method."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BeforeValidator, Field, ValidationError

from semifed.core.errors import SemifedError
from semifed.core.settings import Count, NonNegative, Positive, Settings
from semifed.data.augment import Augmentation
from semifed.data.catalogue import ReadOptions
from semifed.data.partition import DirichletRule
from semifed.federation.local_training import LocalTraining
from semifed.federation.server_step import ServerStep
from semifed.recipes.method import part_keys

MAX_CLIENTS = 100_000
MAX_IMAGE_SIZE = 1024
AT_SITES = "<at the sites>"
"""The data of a real run whose coordinator has none."""
BASELINES = ("labels-only", "solo")


def _amount(value: Any, *, allow_all: bool) -> int | str:
    text = str(value).strip().lower()
    if re.fullmatch(r"[0-9]{1,12}", text):
        return int(text)
    share = re.fullmatch(r"([0-9]*\.?[0-9]+) ?%", text)
    if (share and float(share[1]) <= 100) or (allow_all and text == "all"):
        return text
    raise ValueError("give a count, such as 4000, or a share, such as 10%" + allow_all * ", or all")


def count_of(amount: int | str, total: int) -> int:
    """How many of `total` a count, a share or `all` stands for."""
    if isinstance(amount, int):
        return amount
    return total if amount == "all" else round(total * float(amount.rstrip("% ")) / 100)


def _labels_at(value: Any) -> str:
    if not re.fullmatch(r"server|clients(:[1-9][0-9]{0,8})?", str(value)):
        raise ValueError("give clients, clients:N or server")
    return str(value)


Amount = Annotated[int | str, BeforeValidator(lambda value: _amount(value, allow_all=False))]
PathText = Annotated[
    str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)
]


class Config(ReadOptions):
    """A run's settings. Sections are dictionaries, as in `Config(moon={"mu": 5})`."""

    data: PathText | None = None
    """A known name or a path. With no data and no preset, the run is the demo."""
    preset: str | None = None
    """Settings to start from; those given beside it win."""
    method: str = "auto"
    """One or more methods, joined with `+`."""
    model: str = "auto"
    """`auto`, `compact`, `moon-cnn`, `resnet18`, `resnet50`, `timm:NAME` or `module:callable`."""
    seed: int = 0
    """Sets the split, the first weights and every draw."""
    out: PathText | None = None
    """The run's folder. A new one under `runs/` if left out."""

    labels: Annotated[int | str, BeforeValidator(lambda value: _amount(value, allow_all=True))] = (
        "all"
    )
    """How many of the training labels to keep: a count, a share such as `10%`, or `all`."""
    balanced_labels: bool = False
    """Keep equally many of each class, in place of the classes' own proportions."""
    labels_at: Annotated[str, BeforeValidator(_labels_at)] = "clients"
    """Who holds them: `clients`, `clients:N` for only N of them, or `server`."""
    clients: Annotated[int, Field(ge=1, le=MAX_CLIENTS)] = 10
    """How many to simulate, unless the data names its sites."""
    dirichlet_rule: DirichletRule = "semifed"
    """`moon` caps each client near its even share and gives each at least 10 images."""
    test: Amount = "20%"
    """The labelled images to hold out for testing, where the data has no test split."""
    validation: Amount = 0
    """Those to hold out for validation, where the data has no validation split."""
    score_on: Literal["test", "validation"] = "test"
    """Where `accuracy` comes from. Tune with `validation`, which never touches the test images."""
    calibrate: bool | None = None
    """Fit confidence to the validation images, whose labels then count against `labels`.
    On unless `labels` is limited."""

    effort: Annotated[float, Field(gt=0, le=10_000)] = 1.0
    """Scales the training that the defaults choose."""
    rounds: Count | None = None
    """Rounds of training."""
    local_steps: Count | None = None
    """Steps in a client's turn."""
    local_epochs: Count | None = None
    """Or passes over the larger of its pools in use."""
    clients_per_round: Count | None = None
    """Sample this many clients each round. All take part if left out."""
    baselines: Annotated[
        tuple[Literal["labels-only", "solo"], ...],
        BeforeValidator(lambda value: BASELINES * value if isinstance(value, bool) else value),
    ] = ()
    """Also train these, and report the gains. `true` means both."""
    defaulted: tuple[str, ...] = ()
    """Written by a run with baselines: the keys that it chose itself, which they choose afresh."""

    init: PathText | None = None
    """An earlier run, or its model file, to start from. Classes are matched by name."""
    weights: PathText | None = None
    """A local file of weights for a timm backbone, in place of the download."""
    pretrained: bool = True
    """False gives a timm network random weights."""
    frozen: bool | None = None
    """Train only a head on a pretrained backbone (the default), or `--fine-tune` it all."""
    feature_views: Annotated[int, Field(ge=0, le=16)] | None = None
    """With a frozen backbone, the strong views of each image whose features are also computed."""
    image_size: Annotated[int, Field(ge=2, le=MAX_IMAGE_SIZE)] | None = None
    """The side of the square to which every image is resized."""
    crop: bool | None = None
    """Cut that square from the middle of each image (the default), or stretch the whole image."""
    white: Annotated[int, Field(ge=1, le=65_535)] | None = None
    """The value that is white in 16-bit files: that of 12, 14 or 16 bits, as a sample suggests."""
    pixel_mean: tuple[float, ...] | None = None
    """Subtracted from each channel, on a scale of 0 to 1."""
    pixel_std: tuple[Positive, ...] | None = None
    """Each channel is then divided by this."""
    projection: Annotated[int, Field(ge=0, le=16_384)] | None = None
    """The size of MOON's projection head; 0 for none."""
    width: Annotated[int, Field(ge=4, le=1024)] | None = None
    """The channels of `compact`'s middle stage: from 64 to 256, as `effort` grows."""

    device: str = "auto"
    """`auto`, `cpu`, `cuda` (every GPU), `cuda:N` or `mps`."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of training. `auto` takes bfloat16 where the hardware has it. The last score is in
    float32."""
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Processes that train clients. It changes no bit of the result."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Threads in each. One, unless there are more cores than clients in a round."""
    deterministic: bool = False
    """Repeat to the bit on a GPU too, at some cost in speed. A CPU always does."""
    graphs: bool = False
    """On CUDA, replay each turn's step as a graph, with several clients in flight. It applies to
    built-in networks and frozen backbones, and changes no result."""
    eval_every: Count | None = None
    """Rounds between scores. The last round is always scored."""
    report: bool = True
    """Write `report.html` and its plots when the run ends."""
    tensorboard: bool = False
    """Also log each round for TensorBoard, in the run's `tensorboard/`."""
    checkpoint_seconds: NonNegative = 20.0
    """The time between checkpoints. Stretched if they would take over 4% of the run,
    except that 0 means after every round."""

    client: LocalTraining = Field(default_factory=LocalTraining)
    server: ServerStep = Field(default_factory=ServerStep)
    augment: Augmentation = Field(default_factory=Augmentation)
    part_sections: dict[str, dict[str, Any]] = Field(default_factory=dict)

    def __init__(self, /, **settings: Any) -> None:
        if not isinstance(spelt_out := settings.pop("part_sections", {}), dict):
            raise SemifedError("part_sections is not a setting. Name the part, as in moon.mu=5.")
        sections: Any = spelt_out | {
            name: settings.pop(name)
            for name, value in list(settings.items())
            if isinstance(value, Mapping) and name not in type(self).model_fields
        }
        try:
            super().__init__(**settings, **({"part_sections": sections} if sections else {}))
        except ValidationError as error:
            raise self._explain(error, "") from None

    @classmethod
    def setting_types(cls) -> dict[str, Any]:
        types = super().setting_types() | part_keys()
        del types["part_sections"]
        return types

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        return cls(**read_toml(path))

    def given(self, *, everything: bool = False) -> dict[str, Any]:
        """The settings that were set, in the form that the constructor and a TOML file take."""
        values = self.model_dump(mode="json", exclude_unset=not everything, exclude_none=True)
        sections: dict[str, Any] = values.pop("part_sections", {})
        return values | sections

    def dotted(self) -> dict[str, Any]:
        """`given`, with a key such as `moon.mu` for each entry of a section."""
        return flattened(self.given())

    def spelt_out(self) -> dict[str, Any]:
        """Every setting that repeats the run."""
        values = self.given(everything=True)
        return {
            k: v for k, v in values.items() if k != "out" and (k != "defaulted" or self.baselines)
        }

    def updated(self, changes: Mapping[str, Any]) -> Self:
        given, changed = self.given(), flattened(layered(changes))
        if self.defaulted:
            given["defaulted"] = [key for key in self.defaulted if key not in changed]
        return type(self)(**layered(given, changes))

    def to_toml(self) -> str:
        return tomli_w.dumps(self.spelt_out())


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        reason = getattr(error, "strerror", error)
        raise SemifedError(
            f"Cannot read '{path}' as a TOML file of settings in UTF-8: {reason}"
        ) from None


def flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            {f"{key}.{k}": v for k, v in value.items()}
            if isinstance(value, Mapping)
            else {key: value}
        )
    return flat


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, key by key. A key may be dotted, as in `moon.mu`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if layer.get("local_steps") or layer.get("local_epochs"):
            # Two ways to say one thing, so either replaces both.
            merged = {k: v for k, v in merged.items() if k not in ("local_steps", "local_epochs")}
        for dotted, given in layer.items():
            key, _, inner = dotted.partition(".")
            value = given.model_dump(exclude_unset=True) if isinstance(given, Settings) else given
            value = {inner: value} if inner else value
            both_sections = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = {**merged[key], **value} if both_sections else value
    return merged
