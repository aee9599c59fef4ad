"""A model as one ONNX file, with its preprocessing and class names."""

import copy
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from semifed.core.errors import SemifedError
from semifed.core.files import replacing
from semifed.core.imports import require_extra
from semifed.data.randaugment import LUMA
from semifed.inference.loaded import Loaded

# The first whose Resize can smooth as it shrinks, as Pillow does.
OPSET = 18
# Written in ONNX itself, because PyTorch cannot trace a crop whose size depends on the input's.
# Like Pillow, it resizes across, rounds to 8 bits, and then resizes down.
FIT_TO_SQUARE = """
<ir_version: {ir_version}, opset_import: ["" : {opset}]>
fit (uint8[batch, height, width, 3] images) => (float[batch, 3, {side}, {side}] fitted)
{{
    two = Constant<value_ints = [2]>()
    plane = Constant<value_ints = [1, 2]>()
    side = Constant<value_ints = [{side}]>()
    black = Constant<value_float = 0.0>()
    white = Constant<value_float = 255.0>()
    size = Shape<start = 1, end = 3>(images)
    kept = {kept}(size)
    spare = Sub(size, kept)
    starts = Div(spare, two)
    ends = Add(starts, kept)
    middle = Slice(images, starts, ends, plane)
    levels = Cast<to = 1>(middle)
    planes = Transpose<perm = [0, 3, 1, 2]>(levels)
    up_to_width = Shape<end = 3>(planes)
    narrow_size = Concat<axis = 0>(up_to_width, side)
    narrow = {resize}(planes, , , narrow_size)
    narrow_levels = Round(narrow)
    narrow_bytes = Clip(narrow_levels, black, white)
    up_to_height = Shape<end = 2>(planes)
    square_size = Concat<axis = 0>(up_to_height, side, side)
    fitted = {resize}(narrow_bytes, , , square_size)
}}
"""
RESIZE = 'Resize<mode = "cubic", cubic_coeff_a = -0.5, antialias = 1, exclude_outside = 1>'


class _Served(nn.Module):
    """From RGB planes of the training size to probabilities."""

    def __init__(self, loaded: Loaded) -> None:
        super().__init__()
        self.model = copy.deepcopy(loaded.classifier).cpu()
        self.spec = loaded.spec

    def forward(self, planes: Tensor) -> Tensor:
        pixels = planes.permute(0, 2, 3, 1)
        if self.spec.channels == 1:
            pixels = (pixels * torch.tensor(LUMA)).sum(3, keepdim=True)
        inputs = self.model.prepare(pixels.round().clamp(0, 255).contiguous())
        logits: Tensor = self.model(inputs).logits
        return (logits / self.spec.temperature).softmax(1)


def export_onnx(loaded: Loaded, out: Path) -> Path:
    """The input is uint8 RGB images of any one size, as (batch, height, width, 3)."""
    if out.suffix.lower() != ".onnx":
        raise SemifedError(f"The name '{out}' must end in .onnx.")
    require_extra("Exporting", "onnx", "onnx", "onnxscript")
    import onnx

    spec, network = loaded.spec, _trace(loaded)
    kept = "ReduceMin" if spec.crop else "Identity"
    fit = FIT_TO_SQUARE.format(
        ir_version=network.ir_version, opset=OPSET, side=spec.side, kept=kept, resize=RESIZE
    )
    whole = onnx.compose.merge_models(
        onnx.parser.parse_model(fit),
        network,
        [("fitted", "square_planes")],
        producer_name="semifed",
    )
    onnx.helper.set_model_props(whole, {"classes": json.dumps(spec.classes)})
    with replacing(out) as scratch:
        scratch.write_bytes(whole.SerializeToString())
    return out


def _trace(loaded: Loaded) -> Any:
    side = loaded.spec.side
    # The exporter warns at length about its own internals.
    callers_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Served(loaded).eval(),
                (torch.zeros(2, 3, side, side),),
                input_names=["square_planes"],
                output_names=["probabilities"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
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
        logging.disable(callers_level)
    assert program is not None
    network = program.model_proto
    for node in network.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of the machine that exported it.
    return network
