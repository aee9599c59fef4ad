"""`semifed run` and `semifed resume`."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import semifed
from semifed.cli import options
from semifed.cli.wording import describe_run, say

if TYPE_CHECKING:
    from semifed.experiment.result import Result
    from semifed.recipes.config import Config
    from semifed.studies.comparing import Comparison


def run(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A TOML file of settings; flags override it.")
    ] = None,
    data: Annotated[
        str | None,
        Option(help="A path, or digits, cifar10, cifar100, svhn, tiny-imagenet or fashion-mnist."),
    ] = None,
    method: Annotated[
        str | None,
        Option(
            help="auto (the default), semifed, moon, fedavg, fedprox, scaffold, uda, vat, "
            "pseudo-label, fixmatch, sage, solo or central. Join them with +."
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            help="auto (the default), compact, moon-cnn, resnet18, resnet50, timm:NAME or "
            "module:callable."
        ),
    ] = None,
    labels: Annotated[
        str | None, Option(help="How many labels to keep: a count, a share such as 10%, or all.")
    ] = None,
    labels_at: Annotated[
        str | None, Option(help="clients (the default), clients:N or server.")
    ] = None,
    clients: Annotated[int | None, Option(help="10, unless the data names its sites.")] = None,
    partition: options.Partition = None,
    effort: Annotated[float | None, Option(help="Scales the training; 1 by default.")] = None,
    rounds: Annotated[int | None, Option(help="Chosen from the data if left out.")] = None,
    local_epochs: Annotated[
        int | None, Option(help="Passes over a client's images in its turn.")
    ] = None,
    baselines: Annotated[
        bool | None,
        Option("--baselines/--no-baselines", help="Also train labels-only and each site alone."),
    ] = None,
    preset: Annotated[str | None, Option(help="A paper's settings, such as moon-cifar10.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any setting, such as moon.mu=5. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The run's folder; a new one under runs/ by default.")
    ] = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    unlabelled: options.Unlabelled = None,
    encoding: options.Encoding = None,
    class_level: options.ClassLevel = None,
    init: Annotated[
        Path | None, Option(metavar="RUN", help="Start from an earlier run's model.")
    ] = None,
    weights: Annotated[
        Path | None, Option(help="A local weights file for a timm backbone.")
    ] = None,
    frozen: Annotated[
        bool | None,
        Option(
            "--frozen/--fine-tune", help="Train only a head on a pretrained backbone, or all of it."
        ),
    ] = None,
    image_size: Annotated[
        int | None, Option(help="The side of the training images, in pixels.")
    ] = None,
    mirror: Annotated[
        bool | None, Option("--mirror/--no-mirror", help="Switch off where left and right differ.")
    ] = None,
    colour: Annotated[
        bool | None, Option("--colour/--no-colour", help="Switch off where colour tells the class.")
    ] = None,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    workers: options.Workers = None,
    device: options.Device = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Simulate a federation on this machine. With no options, run the demo."""
    config = config_from(locals())
    show(lambda: semifed.run(config, quiet=quiet), as_json)


def with_flags_of_run[Command: Callable[..., None]](command: Command) -> Command:
    """They take the place of its `**flags`."""
    own = inspect.signature(command)
    *parameters, _ = own.parameters.values()
    parameters += [
        flag.replace(kind=flag.KEYWORD_ONLY)
        for flag in inspect.signature(run).parameters.values()
        if flag.name not in own.parameters
    ]
    vars(command)["__signature__"] = own.replace(parameters=parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def config_from(parameters: dict[str, Any]) -> Config:
    """From the parameters of `run`."""
    file, assignments = parameters["file"], parameters["assignments"]
    flags = options.given(**parameters)
    for name in ("file", "assignments", "as_json", "quiet"):
        flags.pop(name, None)
    flags = {
        f"augment.{name}" if name in ("mirror", "colour") else name: v for name, v in flags.items()
    }
    config = semifed.Config.from_file(file) if file else semifed.Config()
    return config.updated(
        options.parse_assignments(assignments or (), config.setting_types()) | flags
    )


def resume(
    folder: options.Run,
    data: Annotated[
        Path | None, Option(help="Where the same data is now, if it has moved.")
    ] = None,
    workers: options.Workers = None,
    device: Annotated[
        str | None, Option(help="Go on with another device: auto, cpu or cuda.")
    ] = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Go on with a run or a study that was stopped."""
    show(
        lambda: semifed.resume(folder, data=data, workers=workers, device=device, quiet=quiet),
        as_json,
    )


def show(train: Callable[[], Result | Comparison], as_json: bool) -> None:
    from semifed.core.hardware import keep_freed_memory

    keep_freed_memory()
    outcome = train()
    if isinstance(outcome, semifed.Result):
        figures, words = outcome.summary, describe_run(outcome.summary, outcome.folder)
    else:
        figures, words = {"rows": outcome.rows}, f"{outcome}\n\nSaved in {outcome.folder}"
    say(json.dumps(figures, indent=2) if as_json else words)
    if not as_json and (outcome.folder / "report.html").exists():
        say(f"Report: {outcome.folder / 'report.html'}")
