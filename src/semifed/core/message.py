"""Named tensors and JSON values: requests, replies, client state and checkpoints alike."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import safetensors.torch
import torch
from torch import Tensor

from semifed.core.errors import SemifedError

_VALUES = "__values__"


@dataclass
class Message:
    """Names may be nested with `/`, so that each part reads and writes only its own."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    def __or__(self, other: Message) -> Message:
        return Message(self.tensors | other.tensors, self.values | other.values)

    def __bool__(self) -> bool:
        return bool(self.tensors or self.values)

    def nested(self, prefix: str) -> Message:
        """This message with `prefix/` before every name."""
        return Message(
            {f"{prefix}/{name}": tensor for name, tensor in self.tensors.items()},
            {f"{prefix}/{name}": value for name, value in self.values.items()},
        )

    def section(self, prefix: str) -> Message:
        """The inverse of `nested`."""

        def strip(entries: dict[str, Any]) -> dict[str, Any]:
            start = f"{prefix}/"
            return {k.removeprefix(start): v for k, v in entries.items() if k.startswith(start)}

        return Message(strip(self.tensors), strip(self.values))

    @property
    def payload_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def to_bytes(self) -> bytes:
        values = torch.frombuffer(bytearray(json.dumps(self.values).encode()), dtype=torch.uint8)
        # Copied because safetensors refuses tensors that share memory.
        tensors = {
            name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in self.tensors.items()
        }
        return safetensors.torch.save(tensors | {_VALUES: values})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = safetensors.torch.load(data)
        values = json.loads(tensors.pop(_VALUES).numpy().tobytes())
        return cls(tensors, values)

    @classmethod
    def from_untrusted(cls, data: bytes) -> Self:
        try:
            message = cls.from_bytes(data)
        except Exception:  # Bytes from elsewhere can fail in any of three libraries.
            raise SemifedError("the message cannot be read") from None
        return cls(message.tensors, message.values if isinstance(message.values, dict) else {})


class Weights(NamedTuple):
    """Everything in a model that training changes, as three vectors."""

    parameters: Tensor
    buffers: Tensor
    """Floating-point statistics, such as BatchNorm's running means."""
    counters: Tensor
    """Integer statistics, such as `num_batches_tracked`."""

    def as_message(self, name: str) -> Message:
        return Message(self._asdict()).nested(name)

    @classmethod
    def read(cls, message: Message, name: str) -> Self:
        return cls(*(message.tensors[f"{name}/{field}"] for field in cls._fields))

    def is_finite(self) -> bool:
        # A sum is finite only if every term is, and it needs no mask as large as the model.
        return bool((self.parameters.sum() + self.buffers.sum()).isfinite())
