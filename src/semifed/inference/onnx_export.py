"""A model as one ONNX file, with its preprocessing and class names."""

import copy
import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from semifed.core.errors import SemifedError
from semifed.core.files import replacing
from semifed.data.randaugment import LUMA
from semifed.inference.loaded import Loaded

# The first whose Resize can smooth as it shrinks, as Pillow does.
OPSET = 18


class _Served(nn.Module):
    """From uint8 RGB images of any one size, as (batch, height, width, 3), to probabilities."""

    def __init__(self, loaded: Loaded) -> None:
        super().__init__()
        self.model = copy.deepcopy(loaded.classifier).cpu()
        self.spec = loaded.spec

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.float()
        if self.spec.channels == 1:
            pixels = (pixels * torch.tensor(LUMA)).sum(3, keepdim=True).round()
        size = self.spec.side, self.spec.side
        resized = functional.interpolate(
            pixels.permute(0, 3, 1, 2), size, mode="bilinear", antialias=True
        )
        inputs = self.model.prepare(resized.round().permute(0, 2, 3, 1).contiguous())
        logits: Tensor = self.model(inputs).logits
        return (logits / self.spec.temperature).softmax(1)


def export_onnx(loaded: Loaded, out: Path) -> Path:
    if out.suffix.lower() != ".onnx":
        raise SemifedError(f"The name '{out}' must end in .onnx.")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise SemifedError(
            "Exporting needs the onnx extra. In semifed's folder, run: pip install '.[onnx]'"
        )
    import onnx

    side = loaded.spec.side
    example = torch.zeros(2, side + 3, side + 5, 3, dtype=torch.uint8)
    sizes = {axis: torch.export.Dim(name) for axis, name in enumerate(("batch", "height", "width"))}
    # The exporter warns at length about its own internals.
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Served(loaded).eval(),
                (example,),
                input_names=["images"],
                output_names=["probabilities"],
                dynamic_shapes=(sizes,),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise SemifedError(
            f"PyTorch cannot export the network '{loaded.spec.name}': {reason}"
        ) from None
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        # Stack traces, with the paths of the machine that exported it.
        del node.metadata_props[:]
        if node.op_type == "Resize" and any(a.name == "antialias" and a.i for a in node.attribute):
            _weigh_edges_like_pillow(node)
    onnx.helper.set_model_props(proto, {"classes": json.dumps(loaded.spec.classes)})
    with replacing(out) as scratch:
        scratch.write_bytes(proto.SerializeToString())
    return out


def _weigh_edges_like_pillow(resize: Any) -> None:
    """Pillow drops the taps that fall outside the image, where ONNX would repeat the edge."""
    import onnx

    kept = [attribute for attribute in resize.attribute if attribute.name != "exclude_outside"]
    del resize.attribute[:]
    resize.attribute.extend([*kept, onnx.helper.make_attribute("exclude_outside", 1)])
