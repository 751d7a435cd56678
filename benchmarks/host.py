"""Host code beside OpenBLAS, onnxruntime and LiteRT, in one run and on equal threads."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import TensorProto, helper, numpy_helper
from threadpoolctl import threadpool_limits

import tilewright as tw
from benchmarks.tables import markdown
from tilewright.compiler.host.execution import jit
from tilewright.compiler.host.schedules import schedule_for_host
from tilewright.compiler.loops import te
from tilewright.tensorize_intrins.cpu import cpu_intrinsics

ROUNDS = 8
SIDE = 1024
CALLS_PER_ROUND = 5
SETTLE_SECONDS = 0.2
"""Every library's idle threads spin for a while, and would slow the next one."""

Run = Callable[[], Any]
RNG = np.random.default_rng(0)


class Contest(NamedTuple):
    workload: str
    peer: str
    ours: Run
    theirs: Run
    most_time: float
    """The target, as a multiple of the peer's time."""


def compiled(inputs: list[te.Tensor], output: te.Tensor, arrays: list[Any], threads: int) -> Run:
    kernel = schedule_for_host(te.kernel(inputs, output), cpu_intrinsics(), threads)
    result = np.empty(output.shape, output.dtype)
    call = jit([kernel], threads=threads)[0].bind(*arrays, result)

    def run() -> Any:
        call()
        return result

    return run


def onnx_model(nodes: list[Any], source: Any, result: Any, constants: dict[str, Any]) -> bytes:
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "benchmark", [source], [result], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def onnxruntime_run(model: bytes, x: Any, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})[0]


def float_matmul(threads: int) -> Contest:
    """Both operands are inputs, so both sides pack on every call."""
    x, y, out = RNG.standard_normal((3, SIDE, SIDE), np.float32)
    a, b, k = te.placeholder(x.shape), te.placeholder(y.shape), te.reduce_axis(SIDE)
    product = te.compute(out.shape, lambda i, j: te.sum(a[i, k] * b[k, j], k))
    ours = compiled([a, b], product, [x, y], threads)
    np.testing.assert_allclose(ours(), x @ y, atol=1e-3)
    return Contest(
        "float32 matmul, 1024³", "OpenBLAS", ours, lambda: np.matmul(x, y, out), 1 / 0.85
    )


def integer_matmul(threads: int) -> Contest:
    """The second operand is a constant, so both sides pack it beforehand."""
    x, y = RNG.integers(0, 256, (2, SIDE, SIDE), np.uint8)
    a, b, k = te.placeholder(x.shape, "uint8"), te.constant(y), te.reduce_axis(SIDE)
    product = te.compute(
        x.shape, lambda i, j: te.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), k)
    )
    model = onnx_model(
        [helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        helper.make_tensor_value_info("x", TensorProto.UINT8, x.shape),
        helper.make_tensor_value_info("y", TensorProto.INT32, x.shape),
        {"w": y},
    )
    ours, theirs = compiled([a], product, [x], threads), onnxruntime_run(model, x, threads)
    np.testing.assert_array_equal(ours(), theirs())
    return Contest("8-bit matmul, 1024³", "onnxruntime u8×u8", ours, theirs, 1 / 0.85)


def elementwise(threads: int) -> Contest:
    x, y, out = RNG.standard_normal((3, 1_000_000), np.float32)
    a, b = te.placeholder(x.shape), te.placeholder(y.shape)
    added = te.compute(x.shape, lambda i: a[i] + b[i])
    raised = te.compute(x.shape, lambda i: te.exp(added[i]))
    ours = compiled(
        [a, b], te.compute(x.shape, lambda i: te.maximum(raised[i], 1)), [x, y], threads
    )

    def theirs() -> Any:
        return np.maximum(np.exp(np.add(x, y, out=out), out=out), 1, out=out)

    np.testing.assert_allclose(ours(), theirs(), rtol=1e-6)
    return Contest("add, exp, maximum on 10⁶ floats", "NumPy, in place", ours, theirs, 1)


def resnet18_model() -> bytes:
    """Seeded weights, with batch normalisation folded as exporters do."""
    nodes: list[Any] = []
    constants: dict[str, Any] = {}

    def apply(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], **attributes))
        return f"t{len(nodes) - 1}"

    def weights(*shape: int) -> str:
        scale = np.float32(np.prod(shape[1:]) ** -0.5)
        constants[name := f"w{len(constants)}"] = RNG.standard_normal(shape, np.float32) * scale
        return name

    def conv(x: str, inputs: int, outputs: int, side: int, stride: int) -> str:
        operands = x, weights(outputs, inputs, side, side), weights(outputs)
        return apply("Conv", *operands, strides=[stride] * 2, pads=[side // 2] * 4)

    x = apply("Relu", conv("x", 3, 64, 7, 2))
    x, depth = apply("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        y = conv(apply("Relu", conv(x, depth, width, 3, width // depth)), width, width, 3, 1)
        shortcut = x if width == depth else conv(x, depth, width, 1, 2)
        x, depth = apply("Relu", apply("Add", y, shortcut)), width
    x = apply("Flatten", apply("GlobalAveragePool", x))
    logits = apply("Gemm", x, weights(1000, 512), weights(1000), transB=1)
    return onnx_model(
        nodes,
        helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, 3, 224, 224)),
        helper.make_tensor_value_info(logits, TensorProto.FLOAT, (1, 1000)),
        constants,
    )


def model_run(path: Path, x: Any, threads: int) -> Run:
    module = tw.compile(path, device="host", threads=threads)
    return lambda: next(iter(module.run(x).outputs.values()))


def float_resnet18(threads: int) -> Contest:
    model, x = resnet18_model(), RNG.standard_normal((1, 3, 224, 224), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "resnet18.onnx")).write_bytes(model)
        ours, theirs = model_run(path, x, threads), onnxruntime_run(model, x, threads)
    np.testing.assert_allclose(ours(), theirs(), atol=1e-3)
    return Contest("float32 ResNet-18", "onnxruntime", ours, theirs, 1.5)


def integer_mobilenet(path: Path, threads: int) -> Contest:
    x = RNG.integers(0, 256, (1, 224, 224, 3), np.uint8)

    def litert_run(resolver: Any) -> Run:
        interpreter = Interpreter(
            str(path), num_threads=threads, experimental_op_resolver_type=resolver
        )
        interpreter.allocate_tensors()
        (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

        def run() -> Any:
            interpreter.set_tensor(source["index"], x)
            interpreter.invoke()
            return interpreter.get_tensor(result["index"])

        return run

    ours = model_run(path, x, threads)
    np.testing.assert_array_equal(ours(), litert_run(OpResolverType.BUILTIN_REF)())
    return Contest("int8 MobileNetV2", "LiteRT (XNNPACK)", ours, litert_run(OpResolverType.AUTO), 2)


def best_seconds(contest: Contest) -> list[float]:
    """The sides take turns, so that both meet the same disturbances."""
    best = [float("inf")] * 2
    for _ in range(ROUNDS):
        for side, run in enumerate((contest.ours, contest.theirs)):
            time.sleep(SETTLE_SECONDS)
            for _ in range(CALLS_PER_ROUND):
                start = time.perf_counter()
                run()
                best[side] = min(best[side], time.perf_counter() - start)
    return best


def contests(models: Path) -> Iterator[tuple[int, Contest]]:
    for make in (float_matmul, integer_matmul, float_resnet18):
        yield from ((threads, make(threads)) for threads in (1, 2))
    if (mobilenet := models / "mobilenet_v2" / "model.tflite").is_file():
        yield from ((threads, integer_mobilenet(mobilenet, threads)) for threads in (1, 2))
    else:
        print(f"MobileNetV2 is left out: there is no {mobilenet}")
    yield 1, elementwise(1)


def table(models: Path) -> str:
    rows = []
    for threads, contest in contests(models):
        with threadpool_limits(threads):
            ours, theirs = best_seconds(contest)
        times = f"{ours * 1e3:.2f}", contest.peer, f"{theirs * 1e3:.2f}", f"{ours / theirs:.2f}"
        met = "yes" if ours <= contest.most_time * theirs else "no"
        rows.append((contest.workload, threads, *times, f"≤ {contest.most_time:.2f}", met))
    times = "Tilewright, ms", "Peer", "Peer, ms", "Time ÷ peer's"
    return markdown(("Workload", "Threads", *times, "Target", "Met"), rows)
