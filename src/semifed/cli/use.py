"""The commands that use a trained model."""

import io
import itertools
import json
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

import semifed
from semifed.cli import options
from semifed.cli.wording import print_evaluation, say
from semifed.core.errors import SemifedError

Model = Annotated[
    Path, Argument(metavar="RUN", help="A run's folder, or a model file.", show_default=False)
]
Data = Annotated[str, Option(metavar="PATH", help="In any layout that `run` reads.")]


def evaluate(
    run: Model,
    data: Data,
    partition: options.Sites = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    unlabelled: options.Unlabelled = None,
    encoding: options.Encoding = None,
    class_level: options.ClassLevel = None,
    device: options.Device = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Score a model: overall, balanced, per class and per site."""
    reading = options.reading(locals())
    scores = semifed.load(run, device=device or "auto", quiet=quiet).evaluate(data, **reading)
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        print_evaluation(scores)


def predict(
    run: Model,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Images, or folders of them.")],
    out: Annotated[
        Path | None, Option(help="A .csv, .tsv or .xlsx file; stdout by default.")
    ] = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Write a label and its confidence for each image."""
    from semifed.data import tables
    from semifed.data.readers.sheet_layout import Sheet

    if out:
        tables.check_sheet_name(out)
        if (
            out.exists()
            and out.stat().st_size
            and not Sheet(out, None).has_header(tables.PREDICTION_COLUMNS)
        ):
            raise SemifedError(
                f"'{out}' exists and does not hold predictions. Choose another --out."
            )
    model = semifed.load(run, device=device or "auto", quiet=quiet)
    predictions = itertools.chain.from_iterable(model.predict_batches(paths))
    first = next(predictions, None)
    if first is None:
        raise SemifedError("None of the images can be read.")

    def rows() -> Iterator[tuple[str | float, ...]]:
        yield tables.PREDICTION_COLUMNS
        for path, name, confidence in itertools.chain([first], predictions):
            yield path, name, round(confidence, 4)

    if out:
        tables.write_sheet(out, rows())
        say(f"Wrote {out}")
    else:
        stdout = cast(io.TextIOWrapper, sys.stdout)
        stdout.reconfigure(errors="replace")
        tables.write_csv(stdout, rows())


def label(
    run: Model,
    data: Data,
    out: Annotated[Path, Option(help="A new .csv, .tsv or .xlsx file.")] = Path("labels.csv"),
    partition: options.Sites = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    unlabelled: options.Unlabelled = None,
    encoding: options.Encoding = None,
    class_level: options.ClassLevel = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Propose labels, and rank which images to label next."""
    reading = options.reading(locals())
    sheet = semifed.load(run, device=device or "auto", quiet=quiet).label(data, out, **reading)
    say(f"Wrote {out}, with a proposal for each of {len(sheet.proposals):,} unlabelled images.")
    if sheet.flags is not None:
        say("Fill in its `label` column from the top; proposals are never read as labels. Then:")
        say(f"  {shlex.join(['semifed', 'run', '--data', str(out), *sheet.flags])}")


def export(
    run: Model, out: Annotated[Path, Option(help="The file to write.")] = Path("model.onnx")
) -> None:
    """Write ONNX, with preprocessing and class names inside."""
    say(f"Wrote {semifed.load(run, device='cpu').export(out)}")
