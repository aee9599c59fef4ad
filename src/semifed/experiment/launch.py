"""Starting a run, and going on with one that was stopped."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from semifed.core.errors import SemifedError
from semifed.core.hardware import find_devices
from semifed.core.part import Part
from semifed.core.progress import Reporter
from semifed.data.readers import read_data
from semifed.experiment.arguments import like_earlier_run, with_absolute_paths, with_objects
from semifed.experiment.execution import Inputs, already_finished, carry_out
from semifed.experiment.result import Result
from semifed.models.spec import FROM_PYTHON
from semifed.recipes.config import Config
from semifed.recipes.request import Request
from semifed.runs.folder import RunFolder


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
    config = like_earlier_run(with_absolute_paths(config))
    request = Request.of(config, parts)
    find_devices(request.config.device)
    with RunFolder.claimed(config.out) as folder:
        inputs = _gather(request.config, data, model, parts, quiet)
        return carry_out(folder, request, inputs, resuming=False)


def resume_simulation(
    run_folder: RunFolder,
    hardware: Mapping[str, Any],
    data: Any,
    model: nn.Module | None,
    parts: Sequence[Part],
    quiet: bool,
) -> Result:
    """`hardware` may give other `workers` or another `device`."""
    if run_folder.summary.exists():
        return already_finished(run_folder, Reporter(quiet=quiet), model)
    changes = {key: value for key, value in hardware.items() if value}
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
