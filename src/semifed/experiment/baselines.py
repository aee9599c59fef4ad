"""The runs that show what the unlabelled images and the federation were worth."""

from semifed.recipes.config import Config
from semifed.recipes.method import AGAINST_DRIFT, ARRANGEMENTS, METHODS, Method

# Settled once, so that a baseline trains the same network on the same split.
_SHARED = ("model", "image_size", "precision", "device")


def baseline_config(name: str, requested: Config, resolved: Config) -> Config:
    """What the user asked for, with another method. The defaults are chosen afresh to suit it."""
    method = "fedavg"
    if name == "solo":
        learners = set(METHODS) - {*AGAINST_DRIFT, *ARRANGEMENTS}
        method = "+".join([*(own for own in resolved.method.split("+") if own in learners), "solo"])
    in_use = {kind.name for kind in Method.parse(method).kinds}
    dropped = {"out", *(set(requested.part_sections) - in_use)}
    settings = {key: value for key, value in requested.given().items() if key not in dropped}
    shared = {key: getattr(resolved, key) for key in _SHARED}
    return Config(**settings | shared | {"method": method, "baselines": ()})
