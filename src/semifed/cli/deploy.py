"""`semifed invite`, `semifed serve` and `semifed join`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import semifed
from semifed.cli import options, train
from semifed.cli.wording import say


def invite(
    names: Annotated[list[str], Argument(metavar="SITE...", help="A name for each site.")],
    out: Annotated[Path, Option(metavar="FEDERATION", help="The federation's folder.")],
    host: Annotated[
        str | None, Option(help="The coordinator's name or address, as the sites reach it.")
    ] = None,
    port: Annotated[int | None, Option(help="Its port.")] = None,
    remove: Annotated[bool, Option("--remove", help="Withdraw these sites' kits.")] = False,
) -> None:
    """Write a kit for each site of a real federation. Sites can be added or removed later."""
    if remove:
        semifed.uninvite(*names, out=out)
        say(f"Removed: {', '.join(names)}")
        return
    for path in semifed.invite(*names, out=out, host=host, port=port):
        say(f"Wrote {path}")
    say("Each kit holds a secret key. Give it to its own site alone, by a private route.")


@train.with_flags_of_run
def serve(
    federation: Annotated[Path, Argument(help="The folder that `invite` wrote.")],
    *,
    classes: Annotated[
        str | None, Option(metavar="A,B,...", help="The classes, so that sites send no names.")
    ] = None,
    quorum: Annotated[
        int | None, Option(help="The sites that a round needs; 3 by default.")
    ] = None,
    deadline: Annotated[
        float | None, Option(help="Seconds before a round leaves slow sites out; 600 by default.")
    ] = None,
    wait: Annotated[
        float | None, Option(help="Seconds to wait for sites beyond the quorum; 60 by default.")
    ] = None,
    data: Annotated[str | None, Option(help="The coordinator's own images, if it has any.")] = None,
    **flags: Any,
) -> None:
    """Coordinate a run among real sites. The same command goes on with it after a stop."""
    config, quiet = train.config_from(flags | {"data": data}), flags["quiet"]
    listed = classes.split(",") if classes else ()
    train.show(
        lambda: semifed.serve(
            federation,
            config,
            classes=listed,
            quorum=quorum,
            deadline=deadline,
            wait=wait,
            quiet=quiet,
        ),
        flags["as_json"],
    )


def join(
    kit: Annotated[Path, Argument(help="The file that the coordinator gave this site.")],
    data: Annotated[str, Option(help="This site's images.")],
    state: Annotated[
        Path | None, Option(metavar="DIR", help="This site's folder; SITE-state, beside the kit.")
    ] = None,
    share_model: Annotated[
        bool,
        Option("--share-model", help="Let other sites see this site's model, if the run asks."),
    ] = False,
    share_class_scores: Annotated[
        bool, Option("--share-class-scores", help="Send the final scores for each class.")
    ] = False,
    allow: Annotated[
        list[str] | None,
        Option(metavar="MODULE:NAME", help="An installed model or method that the run may use."),
    ] = None,
    fewest_images: Annotated[
        int | None, Option(help="Decline to train on fewer images than this; 20 by default.")
    ] = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    unlabelled: options.Unlabelled = None,
    encoding: options.Encoding = None,
    class_level: options.ClassLevel = None,
    device: options.Device = None,
    threads: Annotated[int | None, Option(help="All the cores by default.")] = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Take part in a real federation, with this machine's images."""
    flags = options.given(**locals())
    del flags["as_json"]
    train.show(lambda: semifed.join(**flags), as_json)
