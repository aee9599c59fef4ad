"""`model.safetensors`: the weights by name, with the model's spec in the file's metadata."""

import json
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from semifed.core.errors import SemifedError
from semifed.core.files import write_atomically
from semifed.models.classifier import Classifier
from semifed.models.spec import FROM_PYTHON, RENAMED_SINCE_FORMAT_1, ModelSpec

FORMAT = 2


def save_weights(path: Path, model: nn.Module, metadata: dict[str, str] | None = None) -> None:
    tensors = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def save_model(path: Path, spec: ModelSpec, model: Classifier) -> None:
    # One entry, because safetensors orders several at random and the file must repeat to the bit.
    save_weights(path, model, {"semifed": json.dumps({"format": FORMAT, **spec.model_dump()})})


def read_spec(path: Path) -> ModelSpec:
    try:
        with safe_open(path, "pt") as file:
            described = json.loads((file.metadata() or {})["semifed"])
    except SafetensorError, KeyError, ValueError:
        raise SemifedError(f"'{path}' is damaged, or is not a model that semifed saved.") from None
    stored_format = described.pop("format")
    if stored_format > FORMAT:
        raise SemifedError(f"'{path}' was saved by a newer semifed. Upgrade to open it.")
    if stored_format == 1:
        described["name"] = RENAMED_SINCE_FORMAT_1.get(described["name"], described["name"])
    return ModelSpec.parse(described)


def load_model(path: Path, network: nn.Module | None = None) -> tuple[ModelSpec, Classifier]:
    spec = read_spec(path)
    if spec.name == FROM_PYTHON and network is None:
        raise SemifedError(
            f"'{path}' holds the weights of a network that was passed in from Python. "
            "Open it there, with semifed.load(path, model=your_network)."
        )
    with torch.random.fork_rng(devices=()):
        model = spec.build(network)
    try:
        model.load_state_dict(safetensors.torch.load_file(path))
    except RuntimeError as error:
        raise SemifedError(
            f"The weights in '{path}' do not fit the network '{spec.name}': {error}"
        ) from None
    return spec, model.eval()
