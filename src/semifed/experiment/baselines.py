"""The runs that show what the unlabelled images and the federation were worth."""

from collections.abc import Sequence

from semifed.core.part import Part
from semifed.recipes.config import Config
from semifed.recipes.method import AGAINST_DRIFT, ARRANGEMENTS, Method, names_in
from semifed.recipes.request import Request


def baseline_method(name: str, method: str) -> str:
    if name != "solo":
        return "fedavg"
    idle = (*AGAINST_DRIFT, *ARRANGEMENTS, "fedavg")
    return "+".join([*(own for own in names_in(method) if own not in idle), "solo"])


def baseline_request(name: str, resolved: Config, own_parts: Sequence[Part]) -> Request:
    """The same data, split and network under another method, with the defaults that suit that."""
    method, parts = baseline_method(name, resolved.method), own_parts if name == "solo" else ()
    in_use = {kind.name for kind in Method.parse(method, [type(part) for part in parts]).kinds}
    dropped = {"out", "defaulted", *resolved.defaulted, *(set(resolved.part_sections) - in_use)}
    settings = {
        key: value
        for key, value in resolved.dotted().items()
        if not {key, key.split(".")[0]} & dropped
    }
    return Request.of(Config().updated(settings | {"method": method, "baselines": ()}), parts)
