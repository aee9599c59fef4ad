"""Flags that several commands share, and turning `--set` into settings."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from typer import Argument, Option

from semifed.core.errors import SemifedError

Run = Annotated[Path, Argument(metavar="RUN", help="A run's folder.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Device = Annotated[str | None, Option(help="auto (the default), cpu, cuda, cuda:N or mps.")]
Workers = Annotated[int | None, Option(help="Processes that train clients; one a core by default.")]
Partition = Annotated[
    str | None,
    Option(help="iid (the default), dirichlet:ALPHA, classes:N, column:NAME or folders."),
]
Sites = Annotated[
    str | None,
    Option("--partition", help="folders or column:NAME, where the data names its sites."),
]
ImageColumn = Annotated[str | None, Option(help="The column that names the images.")]
LabelColumn = Annotated[str | None, Option(help="The column that holds the labels.")]
GroupColumn = Annotated[
    str | None, Option(help="Keep each of this column's values on one side of a hold-out.")
]
Unlabelled = Annotated[
    list[str] | None, Option(metavar="VALUE", help="A label that means 'no label'. Repeatable.")
]
ClassLevel = Annotated[
    int | None, Option(help="1 or 2: which level of nested folders holds the classes.")
]
Encoding = Annotated[str | None, Option(help="A sheet's encoding, if it is an unusual one.")]


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def reading(flags: dict[str, Any]) -> dict[str, Any]:
    """Those of a command's flags that say how to read the data."""
    from semifed.data.catalogue import ReadOptions

    return given(**{name: flags.get(name) for name in ReadOptions.model_fields})


def parse_assignments(assignments: Iterable[str], types: dict[str, Any]) -> dict[str, Any]:
    """Values are read as in TOML, but text needs no quotes and a list no brackets."""
    settings = {}
    for assignment in assignments:
        key, equals, text = (piece.strip() for piece in assignment.partition("="))
        if not (key and equals):
            raise SemifedError(
                f"--set needs key=value, as in --set moon.mu=5, and got '{assignment}'."
            )
        kinds = (types.get(key), *get_args(types.get(key)))
        value = text if kinds[:2] in ((str,), (str | None, str)) else _value(text)
        if tuple in map(get_origin, kinds) and not isinstance(value, list | bool):
            value = [_value(item.strip()) for item in text.split(",")]
        settings[key] = value
    return settings


def parse_variations(variations: Iterable[str], types: dict[str, Any]) -> dict[str, list[Any]]:
    """Commas part the values, except inside a list's brackets."""
    varied = {}
    for variation in variations:
        key, _, text = (piece.strip() for piece in variation.partition("="))
        if not (key and text):
            raise SemifedError(
                f"--vary needs key=values, as in --vary moon.mu=1,5, and got '{variation}'."
            )
        values = re.findall(r"\s*\[[^\]]*\]|[^,]+", text)
        varied[key] = [parse_assignments([f"{key}={value}"], types)[key] for value in values]
    return varied


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError, RecursionError:
        return text
