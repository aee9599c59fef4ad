"""`semifed compare` and `semifed report`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import semifed
from semifed.cli import options, train
from semifed.cli.wording import say
from semifed.core.errors import SemifedError


@train.with_flags_of_run
def compare(
    file: Annotated[
        str | None,
        Argument(metavar="[STUDY]", help="A TOML file, or a paper's study such as moon-accuracy."),
    ] = None,
    *,
    methods: Annotated[
        str, Option(metavar="A,B,...", show_default=False, help="Such as fedavg,moon.")
    ] = "",
    seeds: Annotated[
        str | None, Option(help="A count (1 by default), or a list such as 0,5,7.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B,...", help="Any setting, such as moon.mu=1,5. Repeatable."),
    ] = None,
    target: Annotated[
        float | None,
        Option(help="Count rounds and bytes to this accuracy, such as 0.7; FedAvg's by default."),
    ] = None,
    size: Annotated[str, Option(help="cpu takes a study's smaller size.")] = "full",
    workers: Annotated[
        int | None, Option(help="Runs at a time; one a core, or one a GPU, by default.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The study's folder; a new one under runs/ by default.")
    ] = None,
    **flags: Any,
) -> None:
    """Run methods side by side on identical splits. With the same --out, it goes on."""
    settings = train.config_from(flags | {"file": None, "out": out, "workers": workers}).given()
    varied = options.parse_variations(vary or (), semifed.Config.setting_types())
    settings |= {"methods": methods or (), "seeds": _seeds(seeds), "vary": varied, "target": target}
    train.show(
        lambda: semifed.compare(file, size=size, quiet=flags["quiet"], **settings),
        flags["as_json"],
    )


def _seeds(text: str | None) -> int | list[int] | None:
    try:
        if text is None or "," not in text:
            return None if text is None else int(text)
        return [int(seed) for seed in text.rstrip(",").split(",")]
    except ValueError:
        raise SemifedError(
            f"--seeds needs a count or a list such as 0,5,7, not '{text}'."
        ) from None


def report(
    folders: Annotated[list[Path], Argument(metavar="RUN...", help="Folders of runs or studies.")],
    out: Annotated[
        Path | None, Option(help="One .html file for them all, in place of one in each folder.")
    ] = None,
    images: Annotated[
        str | None,
        Option(metavar="DATA", help="Show the model's most confident mistakes on this data."),
    ] = None,
    quiet: options.Quiet = False,
) -> None:
    """Write a page that says how a run or a study went."""
    for page in semifed.write_report(*folders, out=out, images=images, quiet=quiet):
        say(f"Wrote {page}")
