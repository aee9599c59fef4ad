"""What the user asked for, with its preset applied, and checked before any data is read."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from semifed.core.errors import SemifedError, unknown
from semifed.core.imports import require_extra
from semifed.core.part import Part
from semifed.data.partition import Partition
from semifed.methods.vote import Vote
from semifed.models.spec import check_model_name
from semifed.presets import load_preset
from semifed.recipes.config import Config, layered
from semifed.recipes.defaults import vote_schedule
from semifed.recipes.method import PARTS, Method


@dataclass(frozen=True)
class Request:
    config: Config
    """Only what the user or the preset set counts as given."""
    method: Method
    partition: Partition

    @classmethod
    def of(cls, config: Config, own_parts: Sequence[Part] = ()) -> Self:
        given = config.given()
        if config.data is None and config.preset is None:
            given["preset"] = "demo"
        preset = load_preset(given["preset"]) if "preset" in given else {}
        name = given.get("method", preset.get("method", "fedavg" if own_parts else "auto"))
        method = Method.parse(name, [type(part) for part in own_parts])
        in_use = {kind.name for kind in method.kinds}
        _refuse_unused_sections(config, name, in_use)
        for unused in {kind.name for kind in PARTS} - in_use:
            preset.pop(unused, None)
        _fit_votes(preset, given)

        own = {part.name: part.model_dump(mode="json", exclude_unset=True) for part in own_parts}
        merged = Config(**layered(preset, {"method": name}, own, given))
        if merged.local_steps and merged.local_epochs:
            raise SemifedError("Set local_steps or local_epochs, not both.")
        check_model_name(merged.model)
        if merged.tensorboard:
            require_extra("TensorBoard", "tensorboard", "tensorboard")
        request = cls(merged, method, Partition.parse(merged.partition))
        request.active_parts()
        return request

    def active_parts(self) -> tuple[Part, ...]:
        """As the user set them. The vote's schedule waits until the rounds are known."""
        sections = self.config.part_sections
        vote = sections.get(Vote.name, {})
        listed = vote.get("rounds", vote.get("thresholds"))
        count = len(listed) if isinstance(listed, list | tuple) else 1
        stand_ins = {"rounds": range(1, count + 1), "thresholds": [1.0]}
        parts = self.method.parts(sections | {Vote.name: stand_ins | vote})
        return tuple(part for part in parts if part.is_active)


def _refuse_unused_sections(config: Config, method: str, in_use: set[str]) -> None:
    for section, values in config.part_sections.items():
        if section in in_use:
            continue
        key = f"{section}.{next(iter(values), '')}".rstrip(".")
        if section in {kind.name for kind in PARTS}:
            raise SemifedError(
                f"'{key}' would have no effect, because the method '{method}' has no {section} "
                "part. Remove the setting, or change --method."
            )
        sections = {known.partition(".")[0] for known in Config.setting_types() if "." in known}
        if difflib.get_close_matches(section, sections):
            raise unknown("setting", key, Config.setting_types())
        raise SemifedError(
            f"Unknown setting '{key}'. If '{section}' is a part of your own, add it to the method "
            "as module:Class, or pass it from Python in parts=[...]."
        )


def _fit_votes(preset: dict[str, Any], given: dict[str, Any]) -> None:
    """A preset's votes keep their places in the run when its length changes."""
    vote, changes = preset.get(Vote.name), given.get(Vote.name, {})
    if vote and "rounds" in changes:
        vote["thresholds"] = vote["thresholds"][:1]
    elif vote and "rounds" in given:
        places = [number / preset["rounds"] for number in vote["rounds"]]
        vote.update(vote_schedule(places, vote["thresholds"], given["rounds"]))
