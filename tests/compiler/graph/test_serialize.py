import json
import struct

import numpy as np
import pytest

from support.damage import damaged
from support.graphs import evaluate_graph
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.ops.elementwise import Cast, Clip, Unary
from tilewright.compiler.ops.movement import Pad, PadMode, Reshape
from tilewright.compiler.ops.quantized import QuantizedAveragePool, QuantizedSumPool
from tilewright.compiler.serialize import graph_from_bytes, graph_to_bytes


def example():
    builder = GraphBuilder("é")
    x = builder.input("x", (1, 3, 3, 2), "int8", 0.1, -3)
    x = builder.apply(Pad(((0, 0), (1, 1), (0, 1), (0, 0)), mode=PadMode.REFLECT), x)
    x = builder.apply(QuantizedAveragePool((2, 1)), x)
    x = builder.apply(QuantizedSumPool((2, 2), np.int64(1 << 30), 32), x)
    x = builder.apply(Clip(-np.inf, 9), builder.apply(Cast("float32"), x))
    builder.output("y", builder.apply(Reshape((-1,)), x))
    builder.output("flags", builder.constant([True, False]))
    builder.output("number", builder.constant(np.float32(2.5)))
    builder.note("A note.")
    return builder.build()


def edited(change):
    data = graph_to_bytes(example())
    end = 16 + struct.unpack_from("<Q", data, 8)[0]
    description = json.loads(data[16:end])
    change(description)
    text = json.dumps(description).encode()
    return data[:8] + struct.pack("<Q", len(text)) + text + data[end:]


def test_a_graph_comes_back_the_same_and_gives_the_same_bytes():
    graph, x = example(), np.arange(18, dtype=np.int8).reshape(1, 3, 3, 2)
    loaded = graph_from_bytes(graph_to_bytes(graph))
    assert [node.op for node in loaded.nodes] == [node.op for node in graph.nodes]
    assert (loaded.name, loaded.notes, loaded.inputs[0].scale) == ("é", ("A note.",), 0.1)
    np.testing.assert_equal(evaluate_graph(loaded, x), evaluate_graph(graph, x))
    assert graph_to_bytes(loaded) == graph_to_bytes(example())


def test_an_attribute_that_an_older_file_lacks_takes_its_default():
    data = edited(lambda d: d["nodes"][1]["attributes"]["window"].pop("dilation"))
    assert graph_to_bytes(graph_from_bytes(data)) == graph_to_bytes(example())


def test_integer_attributes_beyond_a_floats_precision_are_kept():
    most, x = np.iinfo(np.int64).max, np.int64([-5, 7])
    builder = GraphBuilder("wide")
    clipped = builder.apply(Clip(0, most), builder.input("x", x.shape, x.dtype))
    builder.output("y", builder.apply(Pad(((0, 1),), most - 1), clipped))
    loaded = graph_from_bytes(graph_to_bytes(builder.build()))
    assert evaluate_graph(loaded, x)[0].tolist() == [0, 7, most - 1]


def test_a_chain_of_5000_nodes_is_stored():
    builder = GraphBuilder("chain")
    x = builder.input("x", (2,), "int32")
    for _ in range(5000):
        x = builder.apply(Unary("negative"), x)
    builder.output("y", x)
    assert len(graph_from_bytes(graph_to_bytes(builder.build())).nodes) == 5000


def rename_operators(description):
    description["nodes"][0]["op"], description["nodes"][2]["op"] = "mine", "also_mine"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format_version=3), "format_version 3 .* upgrade"),
        (rename_operators, "not registered: also_mine, mine"),
        (lambda d: d["nodes"][0].update(inputs=[7]), "damaged"),
        (lambda d: d["nodes"][0].update(inputs=[0, 0]), "damaged"),
        (lambda d: d["nodes"][0]["attributes"].update(mode="x"), r"damaged \(mode"),
        (lambda d: d["nodes"][0]["attributes"].update(x=1), "pad has no attribute 'x'"),
        (
            lambda d: d["nodes"][1]["attributes"]["window"].update(x=1),
            "window of quantized_average_pool has no attribute 'x'.* upgrade",
        ),
        (lambda d: d["nodes"][0].update(op="fused", attributes={"members": []}), "damaged"),
        (lambda d: d["inputs"][0].update(scale=0), "scale of 'x' is 0"),
        (lambda d: d["inputs"][0].update(scale=-0.5), "scale of 'x' is -0.5"),
        (lambda d: d["inputs"][0].update(scale=np.nan), "scale of 'x' is nan"),
        (lambda d: d["outputs"][0].update(scale=np.inf), "scale of 'y' is inf"),
        (lambda d: d["nodes"][5]["output"].update(shape=[5]), r"gives float32\[18\], not"),
        (lambda d: d["variables"][0].update(dtype="object"), "unknown dtype object"),
        (lambda d: d["constants"][0].update(shape=[1 << 40]), "above the limit"),
        (lambda d: d["constants"][0].update(shape=[1]), "bytes follow the last array"),
    ],
)
def test_what_cannot_be_loaded_is_named(change, message):
    with pytest.raises(TilewrightError, match=message):
        graph_from_bytes(edited(change))


@pytest.mark.parametrize("alphabet", [None, b"0123456789-"])
def test_damaged_bytes_give_a_graph_or_one_error(alphabet):
    refused = 0
    for data in damaged(graph_to_bytes(example()), 1500, alphabet):
        try:
            graph_from_bytes(data)
        except TilewrightError:
            refused += 1
    assert refused > 1000
