"""Trace a learner's modules to an ONNX graph, from one photo's planes to its probabilities."""

import logging
import warnings
from collections.abc import Sequence

import torch
from onnxscript import ir
from torch import Tensor, nn

from learner.data.feature_maps import quantise_features
from learner.networks.encoders import PIXELS_PER_PATCH
from learner.networks.frozen_vit import PATCH_SIZE, FrozenVit
from learner.networks.int8_vit import QuantizedLinear
from learner.photo.export.opset import OPSET_VERSION
from learner.photo.inference.feature_inferer import FeatureInferer
from learner.photo.inference.image_inferer import ImageInferer
from learner.photo.inference.vit_inferer import VitInferer
from learner.runtime.batch import Batch, normalise_pixels

# The exporter logs the optional libraries that it lacks, and each pattern that it rewrites.
for logger_name in ("torch.onnx", "onnxscript", "onnx_ir"):
    logging.getLogger(logger_name).setLevel(logging.ERROR)


class _OnnxQuantizedLinear(QuantizedLinear):
    def pack_weights(self, codes: Tensor, scales: Tensor, bias: Tensor | None) -> None:
        self._operands = [codes.T.contiguous(), torch.tensor(self.zero_point, dtype=torch.uint8)]
        self._scales, self._bias = scales, bias

    def __call__(self, codes: Tensor) -> Tensor:
        products = torch.onnx.ops.symbolic(
            "MatMulInteger",
            [codes.to(torch.uint8), *self._operands],
            dtype=torch.int32,
            shape=(codes.shape[0], len(self._scales)),
            version=OPSET_VERSION,
        )
        scaled = products.float() * self._scales
        return scaled if self._bias is None else scaled + self._bias


class _ImageNetwork(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, pixels: Tensor) -> Tensor:
        return self.module(Batch(normalise_pixels(pixels[None])))[0]


class _FeatureNetwork(nn.Module):
    def __init__(self, module: nn.Module, encoder: FrozenVit) -> None:
        super().__init__()
        self.module, self.encoder = module, encoder

    def forward(self, encoder_pixels: Tensor, decoder_pixels: Tensor) -> Tensor:
        levels, low, step = quantise_features(self.encoder.encode(encoder_pixels[None]))
        features = (levels * step + low).permute(0, 3, 1, 2)  # as the module saw them in training
        return self.module(Batch(normalise_pixels(decoder_pixels[None]), features))[0]


def _trace(network: nn.Module, inputs: list[Tensor], dynamic_shapes: list | None) -> ir.Graph:
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # torch's own deprecations
        program = torch.onnx.export(
            network.eval(),
            tuple(inputs),
            dynamic_shapes=dynamic_shapes,
            opset_version=OPSET_VERSION,
            verbose=False,
        )
    assert program is not None
    return program.model.graph


def trace_image_network(module: nn.Module, inferer: ImageInferer) -> ir.Graph:
    return _trace(_ImageNetwork(module), [torch.zeros(3, *inferer.input_size)], None)


def _trace_on_grid(network: nn.Module, patch_sides: Sequence[int]) -> ir.Graph:
    """Trace for a grid of any size. Input `i` has `patch_sides[i]` pixels along a patch."""
    rows, columns = (torch.export.Dim(axis, min=4) for axis in ("rows", "columns"))
    return _trace(
        network,
        [torch.zeros(3, 5 * side, 7 * side) for side in patch_sides],
        [{1: side * rows, 2: side * columns} for side in patch_sides],
    )


def trace_vit_network(module: nn.Module, inferer: VitInferer) -> ir.Graph:
    return _trace_on_grid(_ImageNetwork(module), [PATCH_SIZE])


def trace_feature_network(module: nn.Module, inferer: FeatureInferer) -> ir.Graph:
    """Trace the frozen encoder, in eight bits, together with `module`."""
    name, device = inferer.extractor.settings.frozen_encoder, inferer.batcher.device
    encoder = FrozenVit(name, device, int8=True, linear_class=_OnnxQuantizedLinear)
    return _trace_on_grid(_FeatureNetwork(module, encoder), [PATCH_SIZE, PIXELS_PER_PATCH])
