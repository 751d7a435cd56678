"""ONNX's LSTM and GRU, unrolled over the sequence."""

from collections.abc import Callable, Sequence
from functools import partial

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.onnx.handlers import check_choice, handles, integers, refuse
from tilewright.compiler.graph.ir import Value

Cell = Callable[[Value, Value, Value | None, list[Value]], list[Value]]
"""From a step's projected input, the recurrent weights and bias and the states, the new states."""


def _gates(emit: Emitter, value: Value, count: int, axis: int = -1) -> list[Value]:
    return emit.split(value, axis, [value.shape[axis] // count] * count)


def _unroll(
    emit: Emitter,
    cell: Cell,
    x: Value,
    weights: tuple[Value, Value, Value | None],
    lengths: Value | None,
    initial: Sequence[Value | None],
    direction: str,
    batch_first: bool,
) -> list[Value]:
    w, r, b = weights
    check_choice("direction", direction, ("forward", "reverse", "bidirectional"))
    if w.shape[0] != (2 if direction == "bidirectional" else 1):
        raise TilewrightError(f"direction={direction}, but it has {w.shape[0]} sets of weights")
    if batch_first:
        x, initial = emit.swap_axes(x, 0, 1), [s and emit.swap_axes(s, 0, 1) for s in initial]
    steps, batch, _ = x.shape
    if set(integers(lengths)) - {steps}:
        raise TilewrightError("sequences shorter than the input are not supported")
    zeros = emit.full((batch, r.shape[2]), emit.like(0, x.dtype))
    histories, finals = [], []
    for way in range(w.shape[0]):
        biases = _gates(emit, emit.select(b, 0, way), 2) if b else (None, None)
        projected, recurrent = (
            emit.linear(x, emit.select(w, 0, way), biases[0]),
            emit.select(r, 0, way),
        )
        states, hidden = [emit.select(s, 0, way) if s else zeros for s in initial], {}
        for step in range(steps)[:: -1 if way or direction == "reverse" else 1]:
            states = cell(emit.select(projected, 0, step), recurrent, biases[1], states)
            hidden[step] = states[0]
        histories.append(emit.stack([hidden[step] for step in range(steps)]))
        finals.append(states)
    history = emit.stack(histories, 1)
    last = [emit.stack(states, int(batch_first)) for states in zip(*finals, strict=True)]
    return [emit.transpose(history, (2, 0, 1, 3)) if batch_first else history, *last]


@handles("LSTM")
def _lstm(
    emit: Emitter,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
) -> Sequence[Value]:
    usual = ["Sigmoid", "Tanh", "Tanh"] * (len(activations) // 3)
    refuse(activations=list(activations) != usual and activations, input_forget=input_forget)
    if peepholes:
        raise TilewrightError("peepholes are not supported")
    add, multiply = partial(emit.binary, "add"), partial(emit.binary, "multiply")

    def cell(
        given: Value, recurrent: Value, bias: Value | None, states: list[Value]
    ) -> list[Value]:
        *gates, candidate = _gates(emit, add(given, emit.linear(states[0], recurrent, bias)), 4)
        enter, leave, keep = (emit.unary("sigmoid", gate) for gate in gates)
        memory = add(multiply(keep, states[1]), multiply(enter, emit.unary("tanh", candidate)))
        return [multiply(leave, emit.unary("tanh", memory)), memory]

    return _unroll(
        emit, cell, x, (w, r, b), lengths, (initial_h, initial_c), direction, layout == 1
    )


@handles("GRU")
def _gru(
    emit: Emitter,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> Sequence[Value]:
    usual = ["Sigmoid", "Tanh"] * (len(activations) // 2)
    refuse(activations=list(activations) != usual and activations)
    add, multiply = partial(emit.binary, "add"), partial(emit.binary, "multiply")
    parts: dict[Value, list[Value]] = {}

    def third(stacked: Value, gate: int) -> Value:
        if stacked not in parts:
            parts[stacked] = _gates(emit, stacked, 3, 0)
        return parts[stacked][gate]

    def cell(
        given: Value, recurrent: Value, bias: Value | None, states: list[Value]
    ) -> list[Value]:
        def recur(gate: int, state: Value) -> Value:
            return emit.linear(state, third(recurrent, gate), bias and third(bias, gate))

        (hidden,), inputs = states, _gates(emit, given, 3)
        update, reset = (emit.unary("sigmoid", add(inputs[g], recur(g, hidden))) for g in (0, 1))
        if linear_before_reset:
            recalled = multiply(reset, recur(2, hidden))
        else:
            recalled = recur(2, multiply(reset, hidden))
        candidate = emit.unary("tanh", add(inputs[2], recalled))
        return [add(candidate, multiply(update, emit.binary("subtract", hidden, candidate)))]

    return _unroll(emit, cell, x, (w, r, b), lengths, (initial_h,), direction, layout == 1)
