"""Graphs as PT2E quantisation leaves them, against PyTorch's own operators."""

import importlib

import numpy as np
import pytest

import tilewright as tw
from support.torch_models import exported, nn, torch

importlib.import_module("torch.ao.quantization.fx._decomposed")  # It declares the operators.
F, ops = nn.functional, torch.ops.quantized_decomposed

INT8, UINT8, HALF_RANGE = (-128, 127, torch.int8), (0, 255, torch.uint8), (0, 127, torch.uint8)
OUTPUT_STEP = 0.05


class Quantized(nn.Module):
    def __init__(self, activations, weights):
        super().__init__()
        torch.manual_seed(0)
        self.activations, self.weights = activations, weights
        self.conv, self.dense = nn.Conv2d(3, 8, 3), nn.Linear(8 * 36, 5)
        for name, layer in (("conv", self.conv), ("dense", self.dense)):
            scales = layer.weight.detach().flatten(1).abs().amax(1).double() / 127
            if weights == "per tensor":
                scales = scales.max().expand_as(scales).clone()
            zeros = torch.zeros(len(scales), dtype=torch.int64)
            stored = ops.quantize_per_channel(layer.weight.detach(), scales, zeros, 0, *INT8)
            for part, tensor in (("stored", stored), ("scales", scales), ("zeros", zeros)):
                layer.register_buffer(part, tensor)
            setattr(self, f"{name}_step", float(scales[0]))

    def rounded(self, x, step, share_below_zero):
        low, high, _ = self.activations
        grid = step, round(low + (high - low) * share_below_zero), *self.activations
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *grid), *grid)

    def weight(self, layer, step):
        if self.weights == "per tensor":
            return ops.dequantize_per_tensor(layer.stored, step, 0, *INT8)
        grid, stored = (layer.scales, layer.zeros, 0, *INT8), layer.stored
        if self.weights == "not folded":
            stored = ops.quantize_per_channel(layer.weight, *grid)
        return ops.dequantize_per_channel(stored, *grid)

    def forward(self, x):
        x = self.rounded(x, 0.03, 0.5)
        x = F.conv2d(x, self.weight(self.conv, self.conv_step), self.conv.bias)
        x = self.rounded(x.relu(), 0.008, 0)
        x = self.rounded(x.flatten(1), 0.008, 0)
        x = F.linear(x, self.weight(self.dense, self.dense_step), self.dense.bias)
        return self.rounded(x, OUTPUT_STEP, 0.5)


@pytest.mark.parametrize(
    ("activations", "weights"),
    [(INT8, "per channel"), (UINT8, "per tensor"), (HALF_RANGE, "not folded")],
)
def test_its_layers_run_on_the_accelerator_within_a_step(activations, weights, tmp_path):
    network, samples = Quantized(activations, weights), torch.randn(20, 3, 8, 8)
    with torch.no_grad():
        expected = network(samples).numpy()
        path = exported(network, samples[:1], tmp_path)
    for module in (tw.compile(path), tw.from_torch(network, samples[:1])):
        result = module.run(samples)
        steps = np.abs(result.outputs["output"] - expected) / OUTPUT_STEP
        assert steps.max() < 1.01 and steps.mean() < 0.1 and len(np.unique(expected)) > 5
        assert not [x.name for x in result.report.layers if x.device == "host" and x.macs]
        assert result.report.launches == 1
