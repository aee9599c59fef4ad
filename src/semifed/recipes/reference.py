"""The settings reference, made from the code: `make docs` writes it to docs/settings.md."""

import json
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from semifed.core.settings import Settings
from semifed.presets import load_preset, preset_names
from semifed.recipes import styles
from semifed.recipes.config import Config
from semifed.recipes.method import PARTS

INTRODUCTION = """\
# Settings

<!-- Written by `make docs` from the code. -->

Every setting can be given in three ways, and the common ones also have a flag.

```
semifed run --data digits --method moon --set moon.mu=5 --set client.lr=0.02
semifed run experiment.toml      # top-level keys, and a [section] for each dotted one
semifed.run(data="digits", method="moon", moon={"mu": 5})
```

A flag wins over `--set`, which wins over the file, which wins over a preset. Paths start from the
current folder. An unknown key, or one that the method would not use, is refused.

Whatever is left out is chosen to suit the model, the data and the method, and the run's
`config.toml` records the outcome. The tables give the base value of each setting, which holds
unless [a model's defaults](#defaults-by-model) replace it. A blank is chosen for each run.
"""
STYLES = {
    "`compact`": styles.COMPACT,
    "others, from scratch": styles.FROM_SCRATCH,
    "frozen backbone": styles.FROZEN,
    "fine-tuned backbone": styles.FINE_TUNED,
}
LENGTH = """
The number of rounds and local steps follows from a budget of work that grows with `effort` and
with the square root of the number of images. Each method gets about the same time, so a cheaper
one sees more images; set `rounds`, `local_steps` and the batch sizes to compare at equal steps. A
frozen backbone takes 60 rounds times `effort`. `server.weighting` is `pools` for a method that
trains on unlabelled batches, and `augment.shift` is a sixteenth of the image's side. FixMatch's and
SAGE's thresholds are lowered by 1.5 times `client.label_smoothing`.

`compact` spends its budget within 300 rounds: first on batches of up to 256 images, then on more
local steps. Above an `effort` of 1, that limit on the rounds grows with its square root.
The `width` grows with the fourth root of `effort`. Under `auto` a round draws four
unlabelled images for each labelled one, wherever the labels are. Augmentation follows the passes
over the images. From 12 passes over the labelled ones, they get the strong view too. Under `auto`
and with labels alone, that view has one operation, a `magnitude` of 0.7 and a `cutout` of 0.4 until
the run makes 60 passes. `teacher.start` rises from 0.3 to 0.8 as the whole budget shrinks from 40
passes over the labelled images to 20. BatchNorm's statistics are fixed once Muon's linear schedule
has fallen to a rate of 0.06, which makes `client.batch_statistics` 0.73, and never under 0.5.

A run of `compact` with 150 rounds or more, and four passes or more over its unlabelled images, gets
the teacher's [offsets](methods.md#the-teacher-auto): `offset_lr=0.15`, with `start=0.12`,
`prior=0.8` and `adjust=0`. With `teacher.offset_lr=0`, or a `server.combine` other than `mean`, it
gets none of the four.
"""


def _table(kind: type[Settings], prefix: str = "") -> Iterator[str]:
    yield "| Setting | Base value | Meaning |\n| --- | --- | --- |"
    for name, field in kind.model_fields.items():
        if field.description:
            meaning = " ".join(field.description.split())
            if get_origin(field.annotation) is Literal:
                meaning += f" ({', '.join(f'`{value}`' for value in get_args(field.annotation))})"
            value = "" if field.default is None else f"`{json.dumps(field.default)}`"
            yield f"| `{prefix}{name}` | {value} | {meaning} |"


def _assignments(section: str, values: styles.Section) -> str:
    return ", ".join(f"`{section}.{key}={value}`" for key, value in values.items())


def _lines() -> Iterator[str]:
    yield from (INTRODUCTION, "## The run\n", *_table(Config))
    sections = {name: field.annotation for name, field in Config.model_fields.items()}
    for name, kind in (sections | {part.name: part for part in PARTS}).items():
        if isinstance(kind, type) and issubclass(kind, Settings):
            summary = (kind.__doc__ or "").splitlines()[0]
            yield from (f"\n## `{name}`\n\n{summary}\n", *_table(kind, f"{name}."))

    yield "\n## Defaults by model\n\n| Model | Server | Other defaults |\n| --- | --- | --- |"
    for name, style in STYLES.items():
        own = [_assignments("client", style.client), _assignments("augment", style.augment)]
        own += [_assignments("teacher", style.teacher)]
        own += [f"`clients_per_round={style.most_clients}`" * bool(style.most_clients)]
        yield f"| {name} | `{style.server_optimizer}` | {', '.join(filter(None, own))} |"
    yield "\n| Optimiser | Brings |\n| --- | --- |"
    for name, server in styles.SERVERS.items():
        client = styles.LEADING_CLIENT if name == "sgd" else styles.PROBING_CLIENT
        brought = filter(None, [_assignments("server", server), _assignments("client", client)])
        yield f"| `server.optimizer={name}` | {', '.join(brought)} |"
    yield f"| `client.optimizer=adamw` | {_assignments('client', styles.ADAMW_CLIENT)} |"
    yield LENGTH

    columns = (
        "data",
        "method",
        "model",
        "labels",
        "clients",
        "partition",
        "rounds",
        "local_epochs",
    )
    yield f"## Presets\n\n| `--preset` | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}"
    for name in preset_names():
        yield f"| `{name}` | {' | '.join(str(load_preset(name).get(key, '')) for key in columns)} |"
    yield (
        "\nThey are [small files](../src/semifed/presets). With `--rounds`, a preset's votes keep "
        "their places in the run.\nWith `--method`, a preset gives the paper's settings for "
        "that baseline."
    )


def reference() -> str:
    return "\n".join(_lines()) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
