"""The base of every group of settings, and the one place that words their errors."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from semifed.core.errors import SemifedError, unknown

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=10**9)]


class Settings(BaseModel):
    """Frozen and checked. The docstring under each field goes into the settings reference."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        # Or a part would take `nan` for a setting that was left out.
        ser_json_inf_nan="constants",
        use_attribute_docstrings=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str = "") -> Self:
        """Build the settings, or raise one message that names the first bad key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise cls._explain(error, f"{section}." if section else "") from None

    @classmethod
    def setting_types(cls) -> dict[str, Any]:
        """Every dotted key, with its type."""
        found: dict[str, Any] = {}
        for name, field in cls.model_fields.items():
            kind = field.annotation
            if isinstance(kind, type) and issubclass(kind, Settings):
                found |= {f"{name}.{key}": inner for key, inner in kind.setting_types().items()}
            else:
                found[name] = kind
        return found

    @classmethod
    def _explain(cls, error: ValidationError, prefix: str) -> SemifedError:
        problem = error.errors()[0]
        keys = cls.setting_types()
        path = [str(step) for step in problem["loc"]]
        given = problem["input"]
        if problem["type"] == "extra_forbidden":
            return unknown("setting", prefix + ".".join(path), (prefix + key for key in keys))
        # A union or a list adds steps of its own to the path.
        key = path[0] if path and path[0] in keys else ".".join(path[:2])
        if get_origin(keys.get(key)) is Literal:
            return unknown(prefix + key, str(given), map(str, get_args(keys[key])))
        reason = problem["msg"].removeprefix("Value error, ")
        if not path:
            return SemifedError(reason)
        return SemifedError(
            f"Bad value {given!r} for {prefix}{key}: {reason[0].lower()}{reason[1:]}."
        )
