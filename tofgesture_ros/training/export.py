"""Writes torch networks as model files, and reads their weights back.

Model files and checkpoints store weights under their state-dict names, so renaming a network's
submodule or buffer makes existing files unreadable.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from onnxscript import ir

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.files import replace_atomically
from tofgesture_ros.models.model_file import METADATA_KEY, ModelInfo

# These log a warning for each absent torchvision operator, and for each weight left unmerged.
logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
logging.getLogger("onnx_ir.passes.common.initializer_deduplication").setLevel(logging.ERROR)


def convert_to_onnx(
    module: torch.nn.Module,
    inputs: Mapping[str, torch.Tensor],
    outputs: Sequence[str],
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
) -> onnx.ModelProto:
    """Move `module` to the CPU and export it for the example `inputs`, keeping weight names."""
    shapes, dynamic_axes = torch.export.ShapesCollection(), dynamic_axes or {}
    for name, axes in dynamic_axes.items():
        shapes[inputs[name]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    arguments = tuple(inputs.values())
    program: Any = torch.onnx.export(
        module.cpu().eval(),
        arguments,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_shapes=shapes.dynamic_shapes(module, arguments),
        opset_version=18,
        optimize=False,
        verbose=False,
    )
    graph = program.model.graph
    program.rename_axes(
        {
            value.shape[index]: axis_name
            for value in graph.inputs
            for index, axis_name in dynamic_axes.get(value.name, {}).items()
        }
    )
    # The optimizer folds and renames initializers, except those that are also graph inputs.
    graph.inputs.extend(
        [graph.initializers[n] for n in module.state_dict() if n in graph.initializers]
    )
    program.optimize()
    for value in list(graph.inputs):
        if value.is_initializer() or not value.uses():
            graph.inputs.remove(value)
    # Node metadata holds stack traces with local file paths.
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto


def write_model(model: onnx.ModelProto, info: ModelInfo, path: Path) -> None:
    """Write `model` atomically, with `info` as its metadata. Raises `UserError`."""
    onnx.helper.set_model_props(model, {METADATA_KEY: info.to_json()})
    try:
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(model.SerializeToString())
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error


def load_weights(module: torch.nn.Module, path: Path) -> None:
    """Load the weights of the model file at `path` into `module`. Raises `UserError`."""
    initializers = onnx.load(path, format="protobuf", load_external_data=False).graph.initializer
    names = module.state_dict().keys()  # the other initializers are the graph's constants
    weights = {
        i.name: torch.tensor(numpy_helper.to_array(i)) for i in initializers if i.name in names
    }
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(
            f"the weights in {path} do not match its architecture; use another model"
        ) from error
