"""Errors that a user can act on. The command prints them without a traceback."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


class SemifedError(Exception):
    """A mistake in the input or the settings. The message names the cause and the remedy."""


class DivergedError(SemifedError):
    """Training produced a value that is not finite."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> SemifedError:
    """The error for a name that does not exist, pointing at the nearest one that does."""
    names = sorted(set(valid))
    in_a_section = [candidate for candidate in names if candidate.endswith(f".{name}")]
    if nearest := in_a_section or difflib.get_close_matches(name, names, n=1, cutoff=0.5):
        choices = " or ".join(f"'{candidate}'" for candidate in nearest)
        return SemifedError(f"Unknown {kind} '{name}'. Did you mean {choices}?")
    return SemifedError(f"Unknown {kind} '{name}'. Choose from: {some(names, 20)}.")


def in_words(error: OSError) -> str:
    return f"{error.strerror or error}" + (f": '{error.filename}'" if error.filename else "")


@contextmanager
def unless_damaged(path: Path, remedy: str = "Restore it, or start a new run.") -> Iterator[None]:
    """Around the parsing of a file that semifed wrote."""
    try:
        yield
    except SemifedError, OSError:
        raise
    except Exception:  # Each library has its own ways to fail.
        raise SemifedError(f"'{path}' is damaged. {remedy}") from None


def some(items: Sequence[object], most: int = 5) -> str:
    """A list short enough for a message."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
