"""`semifed inspect`."""

import json
from typing import Annotated

from typer import Argument

import semifed
from semifed.cli import options
from semifed.cli.wording import print_inspection


def inspect(
    data: Annotated[str, Argument(metavar="PATH", help="A path or a known name.")],
    partition: options.Sites = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    unlabelled: options.Unlabelled = None,
    encoding: options.Encoding = None,
    class_level: options.ClassLevel = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Show what the data holds, and every problem with it."""
    found = semifed.inspect(data, quiet=quiet, **options.reading(locals()))
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print_inspection(found)
