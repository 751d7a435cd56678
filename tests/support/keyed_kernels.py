"""Kernels that, between them, hold every kind of expression and statement."""

import numpy as np

import tilewright as tw
from tilewright import te


def product(names="ABCk"):
    a, b = te.placeholder((20, 12), "float32", names[0]), te.placeholder((12, 24), name=names[1])
    k = te.reduce_axis(12, names[3])
    c = te.compute((20, 24), lambda i, j: te.sum(a[i, k] * b[k, j], k), names[2])
    return te.kernel([a, b], c, "product")


def padded_maximum():
    x, k = te.placeholder((9,), "int8", "x"), te.reduce_axis(3)

    def element(i):
        return te.max(x.padded(i + k - 1, fill=-128) + x.padded(7 - 2 * i, fill=0), k)

    return te.kernel([x], te.compute((9,), element))


def lookup():
    x, table = te.placeholder((3, 4), "int32", "x"), te.constant(np.ones(8, "float32"), "table")

    def element(i):
        shared = table[x[i // 4, i % 4] & 7] * 0.123456789
        position = te.index_value(2 * ((i + 1) // 5) - 3).astype("float32")
        return te.where(shared < position, te.exp(shared), shared / 3)

    first = te.compute((12,), element, "first")
    return te.kernel([x], te.compute((12,), lambda i: first[11 - i], "second"))


def scheduled():
    s = te.Schedule(product())
    rows, _ = s.split("i", 8)
    _, lanes = s.split("j", 4)
    s.cache_read("C", "A", "local", at=rows, slots=2)
    s.decompose_reduction("C", lanes)
    s.parallel(rows)
    return s.kernel


def tensorized():
    a = te.placeholder((64, 16), "int8", "A")
    s = te.Schedule(te.kernel([a], te.compute(a.shape, lambda i, j: a[i, j], "C")))
    tile, row = s.split("i", 4)
    fill = s.cache_read("C", "A", "activation", at=tile, slots=2)
    s.tensorize(s.own_loops(fill)[0], te.accelerator_intrinsic("load"))
    s.tensorize(row, te.accelerator_intrinsic("store"))
    return s.kernel


def dense_layer():
    builder = tw.graph.GraphBuilder("dense")
    x, weights = builder.input("x", (16, 32), "float32"), np.eye(32, dtype="float32")
    builder.output("y", builder.apply(tw.graph.op("matmul"), x, builder.constant(weights)))
    return builder.build()
