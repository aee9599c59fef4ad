"""From the arguments of a call in Python to settings."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from semifed.core.errors import SemifedError
from semifed.core.part import Part
from semifed.data.readers import path_text
from semifed.data.readers.named import NAMED_SETS
from semifed.inference.reading import reading_options
from semifed.models.spec import FROM_PYTHON
from semifed.recipes.config import Config
from semifed.runs.saved_model import SavedModel


def with_objects(
    config: Config | str | os.PathLike[str] | None,
    data: Any,
    model: str | nn.Module | None,
    parts: Sequence[Part],
    settings: dict[str, Any],
) -> Config:
    """A call's arguments as settings, in which a mark stands for each object."""
    _check_objects(config, model, parts)
    config, settings = as_config(config), dict(settings)
    for key, value in (("data", data), ("model", model)):
        if value is not None:
            settings[key] = value if isinstance(value, str | os.PathLike) else FROM_PYTHON
    if isinstance(data, os.PathLike):
        settings["data"] = path_text(data)
    if getattr(data, "sites", None) is not None and "partition" not in config.given():
        settings.setdefault("partition", "column:sites")
    return config.updated(settings)


def as_config(config: Config | str | os.PathLike[str] | None) -> Config:
    if isinstance(config, Config):
        return config
    return Config() if config is None else Config.from_file(config)


def _check_objects(config: object, model: object, parts: Sequence[object]) -> None:
    if not isinstance(config, Config | str | os.PathLike | None):
        raise SemifedError(
            f"The first argument is a Config or a TOML file, not a {type(config).__name__}. "
            "Pass images as data=..., and settings as keywords."
        )
    if not isinstance(model, str | os.PathLike | nn.Module | None):
        raise SemifedError(
            f"model must be a name or an instance of torch.nn.Module, not {model!r}."
        )
    if not isinstance(parts, list | tuple) or not all(isinstance(part, Part) for part in parts):
        raise SemifedError(
            "parts must be a list of instances of semifed.Part, as in parts=[Mine()]."
        )


def with_absolute_paths(config: Config) -> Config:
    """So that the run resumes and repeats from any folder."""
    data = None if config.data in NAMED_SETS else config.data
    given = {"data": data, "init": config.init, "weights": config.weights}
    paths = {key: Path(text).expanduser() for key, text in given.items() if text}
    return config.updated({key: path.absolute() for key, path in paths.items() if path.exists()})


def like_earlier_run(config: Config) -> Config:
    """With `init`, what the earlier run was told about the data still holds, unless set anew."""
    earlier = SavedModel.find(config.init).config if config.init else None
    if earlier is None:
        return config
    switches = {f"augment.{name}": False for name in earlier.augment.switched_off}
    return (
        Config().updated(reading_options(config.data, earlier) | switches).updated(config.given())
    )
