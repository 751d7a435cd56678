"""From what the compute engine did to which limit of the hardware is to blame."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tilewright.accel.config import Config
from tilewright.accel.dram_timing import latency_cycles, peak_bytes_per_cycle
from tilewright.accel.isa import Alu, Compute, Fold, Gemm, Instruction, Move, Transpose, Weighted
from tilewright.accel.memories import Memory, row_count
from tilewright.accel.timing import ceil_div
from tilewright.accel.units.array import step_inputs
from tilewright.accel.units.base import Work
from tilewright.report.analysis.breakdown import Window
from tilewright.report.analysis.traffic import Traffic
from tilewright.report.model import UNIT_CATEGORY, Cause
from tilewright.report.units import bytes_text

_NOTABLE_LOSS = 1 / 3
"""A loss that is smaller than this share of the useful cycles leaves the array the bottleneck."""

LANES_TO_SPARE = "so more lanes would not help"
"""How the explanation of such vector work ends."""

_Done = tuple[Instruction, Work]


def causes_of(window: Window, traffic: Traffic, config: Config) -> dict[Cause, int]:
    """A wait on an idle bus is latency. One on a busy bus is bandwidth, except for the share of
    the layer's traffic that is only there because a scratchpad is full."""
    parts, busy = window
    pipeline = parts.pipeline
    on_chip = sum(cycles for part, cycles in parts if not part.startswith("waiting"))
    if config.gemm.is_systolic and traffic.dram >= on_chip * peak_bytes_per_cycle(config):
        # Tiles that shifted in faster would only wait longer for the next ones to arrive.
        busy, pipeline = busy + pipeline, 0
    dram = max(traffic.dram, 1)
    weight_sram = busy * traffic.reloaded_weights // dram
    activation_sram = busy * (traffic.reloaded_activations + traffic.spilled) // dram
    causes: dict[Cause, int] = {
        "compute": parts.useful,
        "padding": parts.padding,
        "depthwise": parts.depthwise,
        "vector": parts.vector,
        **(parts.model_extra or {}),
        "pipeline": pipeline,
        "bandwidth": busy - weight_sram - activation_sram,
        "activation_sram": activation_sram,
        "weight_sram": weight_sram,
    }
    causes["latency"] = parts.total - sum(causes.values())
    return {cause: cycles for cause, cycles in causes.items() if cycles}


def with_host(causes: Mapping[Cause, int], host_cycles: float) -> dict[Cause, float]:
    """The causes of a whole run. The host's time is in cycles of the accelerator's clock."""
    return {**causes, "host": host_cycles}


def largest_loss(causes: Mapping[Cause, float]) -> Cause | None:
    losses = (cause for cause in causes if cause != "compute" and causes[cause])
    return max(losses, key=causes.__getitem__, default=None)


def bottleneck_of(causes: Mapping[Cause, float]) -> Cause:
    loss = largest_loss(causes)
    return loss if loss and causes[loss] >= _NOTABLE_LOSS * causes.get("compute", 0) else "compute"


def explain(cause: Cause | None, on_chip: Sequence[_Done], traffic: Traffic, config: Config) -> str:
    """Why a layer has this loss, in its own figures."""
    match cause:
        case "padding":
            return _padding([op for op, _ in on_chip if isinstance(op, Gemm)], config)
        case "depthwise":
            return "a depthwise window takes in one vector a cycle, which few multipliers can use"
        case "vector" if channels := _too_few_channels(on_chip, config):
            return f"it fills {channels} of the {config.lanes} lanes, {LANES_TO_SPARE}"
        case "vector":
            return f"the vector unit takes {config.lanes} values a cycle, and the array waits"
        case "pipeline" if config.gemm.is_systolic:
            return _short_passes(config)
        case "pipeline":
            return "its instructions are short, and the pipeline drains after each"
        case "bandwidth" if (peak := peak_bytes_per_cycle(config)) < config.dram.bytes_per_cycle:
            return f"it moves {bytes_text(traffic.dram)}, and DRAM gives {peak:.3g} bytes a cycle"
        case "bandwidth":
            return (
                f"it moves {bytes_text(traffic.dram)} over a bus of "
                f"{config.dram.bytes_per_cycle} bytes a cycle"
            )
        case "latency" if config.dram.device:
            return (
                "the bus stands idle while DRAM opens rows, refreshes, or takes "
                f"{latency_cycles(config)} cycles to answer"
            )
        case "latency":
            return f"the bus stands idle while DRAM takes {config.dram.latency} cycles to answer"
        case "weight_sram":
            return (
                f"{bytes_text(traffic.reloaded_weights)} of weights are read again, since the "
                f"{config.sram.weight_kib} KiB weight scratchpad does not keep them"
            )
        case "activation_sram":
            extra = traffic.reloaded_activations + traffic.spilled
            return (
                f"{bytes_text(extra)} are spilled or read again, since the "
                f"{config.sram.activation_kib} KiB activation scratchpad does not keep them"
            )
        case str() if unit := UNIT_CATEGORY.match(cause):
            return f"the {unit[1]} unit does the work, and the array waits"
    return ""


def _short_passes(config: Config) -> str:
    rows, positions = config.gemm.block_in, row_count(Memory.ACCUMULATOR, config)
    shifting = f"a tile takes {rows} cycles to shift in"
    if positions <= rows:
        return f"{shifting}, and sram.accumulator_kib has room for only {positions} positions"
    return f"{shifting}, however few positions use it, and each instruction fills the array anew"


def _too_few_channels(on_chip: Sequence[_Done], config: Config) -> int | None:
    """The lanes in use, if most steps off the array are moves or ALU work that leave some idle."""
    steps = Counter[int]()
    for op, work in on_chip:
        if isinstance(op, Compute | Alu) and not isinstance(op, Weighted):
            steps[_lanes_in_use(op, config)] += work.steps
    full_steps = steps.pop(config.lanes, 0)
    return steps.most_common(1)[0][0] if steps.total() > full_steps else None


def _lanes_in_use(op: Compute | Alu, config: Config) -> int:
    match op:
        case Alu(fold=Fold.LANES):
            return min(op.depth, config.lanes)
        case Transpose():
            return min(op.width, op.channels, config.lanes)
        case Alu() | Move():
            return min(op.channels, config.lanes)
    return config.lanes


def _padding(products: Sequence[Gemm], config: Config) -> str:
    block_out = config.gemm.block_out
    clauses = []
    if products:
        runs = ((op.depth, step_inputs(op, config)) for op in products)
        depth, block_in = min(runs, key=lambda run: _fill(*run))
        channels = min((op.channels for op in products), key=lambda size: _fill(size, block_out))
        if depth % block_in:
            is_dense = block_in == config.gemm.block_in
            room = (
                f"the array's {block_in} rows" if is_dense else f"sparse tiles of {block_in} rows"
            )
            clauses.append(f"runs of {depth} inputs fill {_fill(depth, block_in):.0%} of {room}")
        if channels % block_out:
            clauses.append(
                f"{channels} outputs fill {_fill(channels, block_out):.0%} of the array's "
                f"{block_out} columns"
            )
    return ", and ".join(clauses) or "the array also computes products that the model does not need"


def _fill(size: int, block: int) -> float:
    return float(size / (ceil_div(size, block) * block))
