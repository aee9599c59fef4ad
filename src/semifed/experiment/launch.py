"""Starting a run, and going on with one that was stopped."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from semifed.core.errors import DivergedError, SemifedError
from semifed.core.files import write_atomically
from semifed.core.hardware import find_devices, torch_settings
from semifed.core.part import Part
from semifed.core.progress import Reporter
from semifed.data.catalogue import Catalogue
from semifed.data.readers import read_data
from semifed.data.readers.named import NAMED_SETS
from semifed.experiment.baselines import baseline_config
from semifed.experiment.plan import Plan, make_plan
from semifed.experiment.result import Result
from semifed.experiment.training import Training, simulated_clients
from semifed.models.spec import FROM_PYTHON
from semifed.recipes.config import Config
from semifed.recipes.request import Request
from semifed.runs.folder import RunFolder, read_json, write_json


@dataclass(frozen=True)
class _Inputs:
    """What a run shares with its baselines."""

    catalogue: Catalogue
    network: nn.Module | None
    reporter: Reporter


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
    if not isinstance(config, Config):
        config = Config() if config is None else Config.from_file(config)
    for key, value in (("data", data), ("model", model)):
        if value is not None:
            settings[key] = value if isinstance(value, str | os.PathLike) else FROM_PYTHON
    if getattr(data, "sites", None) is not None and "partition" not in config.given():
        settings.setdefault("partition", "column:sites")
    config = config.updated(settings)
    config = config.updated(_absolute_paths(config))
    request = Request.of(config, parts)
    find_devices(request.config.device)
    folder = RunFolder.for_new_run(config.out)
    inputs = _gather(request.config, data, model, quiet)
    return _carry_out(folder, config, request, inputs, resuming=False)


def resume(
    folder: str | os.PathLike[str],
    *,
    workers: int | None = None,
    data: Any = None,
    model: nn.Module | None = None,
    parts: Sequence[Part] = (),
    quiet: bool = False,
) -> Result:
    """Go on from the last checkpoint, to the same weights as if the run had never stopped.

    Objects that were passed to `run` must be passed again. `data` may also be a new path of the
    same data.
    """
    run_folder = RunFolder.open(Path(folder))
    if run_folder.summary.exists():
        Reporter(quiet=quiet).say("This run has already finished.")
        return Result(run_folder, model)
    changes: dict[str, Any] = {"workers": workers} if workers else {}
    if isinstance(data, str | os.PathLike):
        changes["data"] = data
    manifest = read_json(run_folder.manifest)
    requested, resolved = (
        Config(**manifest[key]).updated(changes) for key in ("requested", "resolved")
    )
    request = Request.of(resolved, parts)
    inputs = _gather(request.config, data, model, quiet)
    return _carry_out(run_folder, requested, request, inputs, resuming=True)


def _absolute_paths(config: Config) -> dict[str, Path]:
    """So that the run resumes and repeats from any folder."""
    given = {
        "data": config.data not in NAMED_SETS and config.data,
        "init": config.init,
        "weights": config.weights,
    }
    paths = {key: Path(text).expanduser() for key, text in given.items() if text}
    return {key: path.absolute() for key, path in paths.items() if path.exists()}


def _gather(config: Config, data: Any, model: str | nn.Module | None, quiet: bool) -> _Inputs:
    for key, value in (("data", data), ("model", model)):
        if getattr(config, key) == FROM_PYTHON and value is None:
            raise SemifedError(
                f"This run's {key} was an object in Python. Pass it again there, as {key}=..."
            )
    source: Any = data if config.data == FROM_PYTHON else config.data
    catalogue = read_data(source, config)
    return _Inputs(
        catalogue, model if isinstance(model, nn.Module) else None, Reporter(quiet=quiet)
    )


def _carry_out(
    folder: RunFolder,
    requested: Config,
    request: Request,
    inputs: _Inputs,
    *,
    resuming: bool,
    title: str = "",
) -> Result:
    reporter = inputs.reporter
    with torch_settings(torch.get_num_threads()):
        plan = make_plan(
            request, inputs.catalogue, inputs.network, Reporter(quiet=True) if title else reporter
        )
    with folder.locked():
        if resuming:
            _refuse_changed_data(folder, plan)
        else:
            folder.refuse_if_used()
            folder.begin(requested, plan.config, plan.dataset.digest)
        if not folder.config.exists():
            write_atomically(folder.config, plan.config.to_toml().encode())
        plan.dataset.membership.write(folder.membership)
        if not title:
            reporter.say(_headline(plan, folder))
        summary = _train(plan, folder, title or "Round", reporter)
        gains = {
            name: _baseline(name, folder, requested, plan, inputs) for name in plan.config.baselines
        }
        if gains:
            summary["baselines"] = {
                name: {"accuracy": accuracy, "gain": summary["accuracy"] - accuracy}
                for name, accuracy in gains.items()
            }
        write_json(folder.summary, summary | {"notes": [] if title else reporter.notes})
    return Result(folder, inputs.network)


def _train(plan: Plan, folder: RunFolder, title: str, reporter: Reporter) -> dict[str, Any]:
    config = plan.config
    with (
        torch_settings(config.threads or 1, config.deterministic),
        simulated_clients(plan, folder) as clients,
    ):
        try:
            return Training(plan, folder, clients).run(title, reporter)
        except DivergedError as error:
            raise DivergedError(
                f"{error} The last good checkpoint is intact in '{folder.path}'. Start a new run "
                "with a lower client.lr, or with client.max_gradient_norm set."
            ) from None


def _baseline(
    name: str, parent: RunFolder, requested: Config, plan: Plan, inputs: _Inputs
) -> float:
    folder = parent.baseline(name)
    if folder.summary.exists():
        return Result(folder).accuracy
    config = baseline_config(name, requested, plan.config)
    resuming = folder.manifest.exists()
    request = Request.of(config)
    return _carry_out(
        folder, config, request, inputs, resuming=resuming, title=name.capitalize()
    ).accuracy


def _refuse_changed_data(folder: RunFolder, plan: Plan) -> None:
    if read_json(folder.manifest)["data_digest"] != plan.dataset.digest:
        raise SemifedError(
            f"The images or labels in '{plan.config.data}' have changed since this run "
            "began, so it "
            "cannot go on. Put them back as they were, or start a new run."
        )


def _headline(plan: Plan, folder: RunFolder) -> str:
    config = plan.config
    images = sum(len(site.rows) for site in plan.sites)
    return (
        f"{config.method} with {config.model}: {len(plan.sites):,} clients, {images:,} images, "
        f"{plan.dataset.labels:,} labels, {len(plan.spec.classes):,} classes.\n"
        f"{config.rounds:,} rounds on {config.device} in {config.precision}, {config.workers} "
        f"worker{'s' * (config.workers != 1)}. Writing to {folder.path}"
    )
