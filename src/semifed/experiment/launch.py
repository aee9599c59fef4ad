"""Starting a run, and going on with one that was stopped."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from semifed.core.errors import SemifedError
from semifed.core.hardware import find_devices
from semifed.core.part import Part
from semifed.core.progress import Reporter
from semifed.data.readers import path_text, read_data
from semifed.data.readers.named import NAMED_SETS
from semifed.experiment.execution import Inputs, already_finished, carry_out
from semifed.experiment.result import Result
from semifed.inference.reading import reading_options
from semifed.models.spec import FROM_PYTHON
from semifed.recipes.config import Config
from semifed.recipes.request import Request
from semifed.runs.folder import RunFolder
from semifed.runs.saved_model import SavedModel


def run(
    config: Config | str | os.PathLike[str] | None = None,
    /,
    *,
    data: Any = None,
    model: str | nn.Module | None = None,
    parts: Sequence[Part] = (),
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Simulate a federation, and write its folder.

    Args:
        config: Settings to start from, or the path of a TOML file of them.
        data: A name, a path, `(images, labels)`, a torch `Dataset`, or a `semifed.Data`.
        model: A name, or your own module, which is copied and not changed.
        parts: Your own method parts. They are added to `method`, which is then `fedavg` by default.
        quiet: Show no progress.
        settings: Any setting, such as `rounds=20` or `moon={"mu": 5}`.
    """
    config = with_objects(config, data, model, parts, settings)
    config = _like_earlier_run(with_absolute_paths(config))
    request = Request.of(config, parts)
    find_devices(request.config.device)
    with RunFolder.claimed(config.out) as folder:
        inputs = _gather(request.config, data, model, parts, quiet)
        return carry_out(folder, request, inputs, resuming=False)


def resume_simulation(
    run_folder: RunFolder,
    workers: int | None,
    data: Any,
    model: nn.Module | None,
    parts: Sequence[Part],
    quiet: bool,
) -> Result:
    if run_folder.summary.exists():
        return already_finished(run_folder, Reporter(quiet=quiet), model)
    changes: dict[str, Any] = {"workers": workers} if workers else {}
    if isinstance(data, str | os.PathLike):
        changes["data"] = data
    config = with_absolute_paths(run_folder.settings().updated(changes))
    for key, path in (("init", config.init), ("weights", config.weights)):
        if path and not Path(path).exists():
            raise SemifedError(
                f"This run began from '{path}' (--{key}), which is gone. Put it back, and resume."
            )
    request = Request.of(config, parts)
    return carry_out(run_folder, request, _gather(config, data, model, parts, quiet), resuming=True)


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


def _like_earlier_run(config: Config) -> Config:
    """With `init`, what the earlier run was told about the data still holds, unless set anew."""
    earlier = SavedModel.find(config.init).config if config.init else None
    if earlier is None:
        return config
    switches = {f"augment.{name}": False for name in earlier.augment.switched_off}
    return (
        Config().updated(reading_options(config.data, earlier) | switches).updated(config.given())
    )


def _gather(
    config: Config, data: Any, model: str | nn.Module | None, parts: Sequence[Part], quiet: bool
) -> Inputs:
    for key, value in (("data", data), ("model", model)):
        if getattr(config, key) == FROM_PYTHON and value is None:
            raise SemifedError(
                f"This run's {key} was an object in Python. Pass it again there, as {key}=..."
            )
    source: Any = data if config.data == FROM_PYTHON else config.data
    network = model if isinstance(model, nn.Module) else None
    return Inputs(read_data(source, config), network, parts, Reporter(quiet=quiet))
