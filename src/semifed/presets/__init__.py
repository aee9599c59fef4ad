"""Named settings: the papers', and the demo's. A file may extend another through `preset`."""

import tomllib
from importlib import resources
from typing import Any

from semifed.core.errors import unknown


def preset_names() -> list[str]:
    files = (file.name for file in resources.files(__name__).iterdir())
    return sorted(name.removesuffix(".toml") for name in files if name.endswith(".toml"))


def load_preset(name: str) -> dict[str, Any]:
    if name not in preset_names():
        raise unknown("preset", name, preset_names())
    own = tomllib.loads(resources.files(__name__).joinpath(f"{name}.toml").read_text("utf-8"))
    settings = load_preset(own.pop("preset")) if "preset" in own else {}
    for key, value in own.items():
        settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
    return settings
