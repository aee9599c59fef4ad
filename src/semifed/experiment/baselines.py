"""The runs that show what the unlabelled images and the federation were worth."""

from collections.abc import Sequence

from semifed.core.part import Part
from semifed.recipes.config import Config
from semifed.recipes.method import AGAINST_DRIFT, ARRANGEMENTS, Method
from semifed.recipes.request import Request


def baseline_request(name: str, resolved: Config, own_parts: Sequence[Part]) -> Request:
    """The same data, split and network under another method, with the defaults that suit that."""
    names, parts = ["fedavg"], list[Part]()
    if name == "solo":
        kept = (
            own
            for own in resolved.method.split("+")
            if own.strip() not in (*AGAINST_DRIFT, *ARRANGEMENTS)
        )
        names, parts = [*kept, "solo"], list(own_parts)
    method = "+".join(names)
    in_use = {kind.name for kind in Method.parse(method, [type(part) for part in parts]).kinds}
    dropped = {"out", "defaulted", *resolved.defaulted, *(set(resolved.part_sections) - in_use)}
    settings = {
        key: value
        for key, value in resolved.dotted().items()
        if not {key, key.split(".")[0]} & dropped
    }
    return Request.of(Config().updated(settings | {"method": method, "baselines": ()}), parts)
