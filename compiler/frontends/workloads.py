"""The built-in workloads: well-known networks with their real layer shapes and seeded weights."""

import re
from collections.abc import Callable, Mapping, Sequence

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.seeded import Activation, SeededNetwork
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.ops.shapes import Window

# (expansion, channels, repeats, stride), from the MobileNetV2 paper's table of stages
_INVERTED_RESIDUALS = (
    *((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)),
    *((6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)),
)


def _conv(
    net: SeededNetwork,
    name: str,
    x: Activation,
    channels: int,
    side: int,
    stride: int = 1,
    *,
    groups: int = 1,
    relu: bool = True,
) -> Activation:
    window = Window.same(x.value.shape[1:3], (side, side), (stride, stride))
    return net.conv(name, x, channels, (side, side), window, groups=groups, relu=relu)


def _residual_block(
    net: SeededNetwork, name: str, x: Activation, channels: int, stride: int
) -> Activation:
    y = _conv(net, f"{name}/conv1", x, channels, 3, stride)
    y = _conv(net, f"{name}/conv2", y, channels, 3, relu=False)
    if stride > 1:
        x = _conv(net, f"{name}/shortcut", x, channels, 1, stride, relu=False)
    return net.add(f"{name}/add", y, x, relu=True)


def _resnet8(net: SeededNetwork, x: Activation) -> Activation:
    x = _conv(net, "stem", x, 16, 3)
    for index, channels in enumerate((16, 32, 64)):
        x = _residual_block(net, f"block{index + 1}", x, channels, 2 if index else 1)
    return net.dense("classifier", net.global_average("average", x), 10)


def _resnet18(net: SeededNetwork, x: Activation) -> Activation:
    x = _conv(net, "stem", x, 64, 7, 2)
    x = net.max_pool_3x3("pool", x, Window.same(x.value.shape[1:3], (3, 3), (2, 2)))
    for index, channels in enumerate((64, 128, 256, 512)):
        x = _residual_block(net, f"stage{index + 1}a", x, channels, 2 if index else 1)
        x = _residual_block(net, f"stage{index + 1}b", x, channels, 1)
    return net.dense("classifier", net.global_average("average", x), 1000)


def _mobilenet_v2(net: SeededNetwork, x: Activation) -> Activation:
    x = _conv(net, "stem", x, 32, 3, 2)
    blocks = [
        (expansion, channels, 1 if repeat else stride, repeat > 0)
        for expansion, channels, repeats, stride in _INVERTED_RESIDUALS
        for repeat in range(repeats)
    ]
    for index, (expansion, channels, stride, is_residual) in enumerate(blocks):
        name, wide = f"block{index}", x.value.shape[3] * expansion
        y = _conv(net, f"{name}/expand", x, wide, 1) if expansion > 1 else x
        y = _conv(net, f"{name}/depthwise", y, wide, 3, stride, groups=wide)
        y = _conv(net, f"{name}/project", y, channels, 1, relu=False)
        x = net.add(f"{name}/add", y, x) if is_residual else y
    x = _conv(net, "head", x, 1280, 1)
    return net.dense("classifier", net.global_average("average", x), 1001)


_NETWORKS: dict[str, tuple[int, Callable[[SeededNetwork, Activation], Activation]]] = {
    "resnet8": (32, _resnet8),
    "resnet18": (224, _resnet18),
    "mobilenet_v2": (224, _mobilenet_v2),
}
"""The side of the input image, and the layers."""

WORKLOADS = (*_NETWORKS, "matmul:MxNxK", "decoder:MODEL")


def is_workload(name: str) -> bool:
    return name in _NETWORKS or name.partition(":")[0] in ("matmul", "decoder")


def build_workload(
    name: str, *, shapes: Mapping[str, Sequence[int]] | None = None, batch: int = 1
) -> Graph:
    """A network takes another image size as `shapes={"input": (N, H, W, C)}`."""
    if name.startswith("decoder"):
        from tilewright.compiler.language.seeded import decoder_workload

        if shapes or batch != 1:
            raise TilewrightError(f"{name} is a step for one token; leave out --shape and --batch")
        return decoder_workload(name)
    net, shapes = SeededNetwork(name), shapes or {}
    if name in _NETWORKS:
        side, layers = _NETWORKS[name]
        shape = shapes.get("input", (1, side, side, 3))
        if set(shapes) - {"input"} or len(shape) != 4:
            raise TilewrightError(f"{name} has one input, 'input', whose shape is N,H,W,C")
        net.output("logits", layers(net, net.input("input", (shape[0] * batch, *shape[1:]))))
        return net.build()
    sizes = re.fullmatch(r"matmul:([1-9]\d{0,9})[xX×]([1-9]\d{0,9})[xX×]([1-9]\d{0,9})", name)
    if not sizes or shapes:
        raise TilewrightError(
            f"'{name}': give the sizes as matmul:MxNxK, each at least 1, such as "
            "matmul:1024x512x64 for A[1024,64] times B[512,64] transposed"
        )
    rows, columns, depth = map(int, sizes.groups())
    net.output("C", net.dense("matmul", net.input("A", (rows * batch, depth)), columns))
    return net.build()
