"""The `semifed` command. Its modules import torch only once a command runs."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from semifed.cli import deploy, inspect, study, train, use
from semifed.core.errors import SemifedError, in_words
from semifed.core.text import printable

app = typer.Typer(
    help="Train one image classifier across sites that keep their images and have labelled few.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    train.run,
    train.resume,
    inspect.inspect,
    use.evaluate,
    use.predict,
    use.label,
    use.export,
    study.compare,
    study.report,
    deploy.invite,
    deploy.serve,
    deploy.join,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"semifed {version('semifed')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # Windows would take a code page that loses names.
    try:
        app(prog_name="semifed")
    except SemifedError as error:
        sys.exit(f"Error: {printable(str(error))}")
    except OSError as error:
        sys.exit(f"Error: {printable(in_words(error))}. Put that right, and try again.")
