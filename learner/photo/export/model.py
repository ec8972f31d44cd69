"""Join a learner's traced network and its pipeline into one ONNX model."""

import onnxscript.optimizer
import torch
from onnxscript import ir

from learner.core.registry import PHOTO_LEARNERS
from learner.core.settings import PhotoSettings
from learner.photo.export import network, pipeline
from learner.photo.export.opset import OPSET_VERSION
from learner.photo.inference.feature_inferer import FeatureInferer
from learner.photo.inference.image_inferer import ImageInferer
from learner.photo.inference.vit_inferer import VitInferer
from learner.photo.learner import NetworkLearner
from learner.runtime.device import Device
from learner.runtime.onnx_session import INPUT_NAME, OUTPUT_NAMES

_DEVICE = Device(torch.device("cpu"), torch.float32)
_IR_VERSION = 10

# For each kind of inferer: how to trace its network, and how to build the stage around it.
_EXPORTERS: dict[type, tuple] = {
    FeatureInferer: (network.trace_feature_network, pipeline.build_close_up_stage),
    VitInferer: (network.trace_vit_network, pipeline.build_close_up_stage),
    ImageInferer: (network.trace_image_network, pipeline.build_image_stage),
}


def export_onnx(
    learner_name: str, settings: PhotoSettings, class_count: int, weights: bytes, max_side: int
) -> bytes:
    """Return the model that has `weights`, from `Learner.save`, as a serialised ONNX model.

    The graph takes `image`, uint8 (height, width, 3) of any size, which it first reduces to
    `max_side` pixels. It returns `mask`, uint8 (height, width), and `probabilities`, float32
    (1 + classes, height, width).
    """
    learner = PHOTO_LEARNERS.create_learner(learner_name, settings, class_count, device=_DEVICE)
    assert isinstance(learner, NetworkLearner)
    learner.load(weights)
    trace_network, build_stage = _EXPORTERS[type(learner.inferer)]
    graph = trace_network(learner.get_trained_module(), learner.inferer)
    function = pipeline.build_pipeline(build_stage(learner.inferer), settings, max_side)
    return assemble_model(function, graph, class_count)


def assemble_model(function: onnxscript.OnnxFunction, graph: ir.Graph, class_count: int) -> bytes:
    """Return the pipeline `function` with the network `graph` in place of its placeholder."""
    model = ir.from_proto(function.to_model_proto(ir_version=_IR_VERSION))
    ir.passes.common.InlinePass()(model)
    [node] = (n for n in model.graph.all_nodes() if n.domain == pipeline.PLACEHOLDER_DOMAIN)
    node.outputs[0].dtype = ir.DataType.FLOAT
    _number_values(model.graph, "pipeline")
    ir.passes.common.ShapeInferencePass()(model)
    onnxscript.optimizer.fold_constants(model)  # removes the casts of literals
    _replace_node(model, node, graph)
    ir.passes.common.RemoveUnusedNodesPass()(model)
    _number_values(model.graph, "value")
    shapes = [("height", "width", 3), ("height", "width"), (1 + class_count, "height", "width")]
    values = [*model.graph.inputs, *model.graph.outputs]
    for value, name, shape in zip(values, [INPUT_NAME, *OUTPUT_NAMES], shapes, strict=True):
        value.name, value.shape = name, ir.Shape(shape)
    model.opset_imports.clear()
    model.opset_imports[""] = OPSET_VERSION
    model.producer_name = "annotator"
    # Stack traces in the metadata would reveal paths on this machine.
    ir.passes.common.ClearMetadataAndDocStringPass()(model)
    return ir.to_proto(model).SerializeToString()


def _number_values(graph: ir.Graph, prefix: str) -> None:
    """Make names unique across subgraphs, which ONNX Runtime requires and inlining does not do."""
    values = [*graph.initializers.values()]
    for subgraph in graph.subgraphs():
        values += [*subgraph.inputs, *subgraph.initializers.values()]
    for index, node in enumerate(graph.all_nodes()):
        node.name = f"node.{index}"
        values += node.outputs
    for index, value in enumerate(values):
        value.name = f"{prefix}.{index}"


def _replace_node(model: ir.Model, node: ir.Node, graph: ir.Graph) -> None:
    nodes, outputs = list(graph), list(graph.outputs)
    graph.outputs.clear()
    graph.remove(nodes)
    for name, value in list(graph.initializers.items()):
        del graph.initializers[name]
        model.graph.register_initializer(value)
    inputs = [value for value in node.inputs if value is not None][: len(graph.inputs)]
    ir.convenience.replace_all_uses_with(list(graph.inputs), inputs)
    assert node.graph is not None
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], nodes, node.outputs, outputs)
