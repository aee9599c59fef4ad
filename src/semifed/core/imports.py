"""Code that may be missing: the user's own, and that of our extras."""

import importlib
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from semifed.core.errors import SemifedError, unknown


def require_extra(feature: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise SemifedError(
            f"{feature} needs the {extra} extra. In a clone, run: pip install '.[{extra}]'"
        )


def import_object(reference: str) -> Any:
    """The object that `module:name` names. The module may lie in the current folder."""
    module_name, _, name = reference.partition(":")
    if not all(step.isidentifier() for step in [*module_name.split("."), name]):
        raise SemifedError(f"'{reference}' is not of the form module:name, as in my_nets:build.")
    folder = str(Path.cwd())
    added = [folder] * (folder not in sys.path)
    sys.path += added
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise SemifedError(
            f"Cannot import '{module_name}' ({error}). Run from the folder that holds it, "
            "or install it."
        ) from None
    finally:
        if added:
            sys.path.remove(folder)
    if not hasattr(module, name):
        raise unknown(f"name in {module_name}", name, (n for n in vars(module) if n[0] != "_"))
    return getattr(module, name)
