"""The three arrays side by side, and the systolic one beside SCALE-Sim."""

import tempfile
from pathlib import Path

import tilewright as tw
from benchmarks.peers import Convolution, Peers
from benchmarks.tables import markdown
from tilewright.report.units import bytes_text, joules_text

SYSTOLIC = tw.Config().override({"gemm.dataflow": "systolic"})
SPARSE = tw.Config().override({"gemm.sparsity": "2:4"})
WORKLOADS = ("resnet18", "mobilenet_v2", "decoder:smollm2-135m")

# Each shape of layer, with how many have it. The sides include the padding.
RESNET18 = {
    "7×7 by 2, 3 to 64": (1, Convolution(229, 7, 3, 64, 2)),
    "3×3, 64": (4, Convolution(58, 3, 64, 64, 1)),
    "3×3 by 2, 64 to 128": (1, Convolution(57, 3, 64, 128, 2)),
    "1×1 by 2, 64 to 128": (1, Convolution(55, 1, 64, 128, 2)),
    "3×3, 128": (3, Convolution(30, 3, 128, 128, 1)),
    "3×3 by 2, 128 to 256": (1, Convolution(29, 3, 128, 256, 2)),
    "1×1 by 2, 128 to 256": (1, Convolution(27, 1, 128, 256, 2)),
    "3×3, 256": (3, Convolution(16, 3, 256, 256, 1)),
    "3×3 by 2, 256 to 512": (1, Convolution(15, 3, 256, 512, 2)),
    "1×1 by 2, 256 to 512": (1, Convolution(13, 1, 256, 512, 2)),
    "3×3, 512": (3, Convolution(9, 3, 512, 512, 1)),
    "Classifier": (1, Convolution(1, 1, 512, 1000, 1)),
}


def table() -> str:
    arrays = {
        "broadcast": (tw.Config(), None),
        "systolic": (SYSTOLIC, None),
        "2:4, pruned": (SPARSE, "2:4"),
    }
    rows = []
    for name in WORKLOADS:
        reports = {k: tw.compile(name, c, prune=prune).report() for k, (c, prune) in arrays.items()}
        for array, report in reports.items():
            ratio = report.total_cycles / reports["broadcast"].total_cycles
            reads = bytes_text(report.sram_read_bytes["weight"])
            figures = f"{report.utilization:.0%}", reads, joules_text(report.energy_joules_estimate)
            rows.append((f"{name}, {array}", report.total_cycles, f"{ratio:.2f}", *figures))
    headings = ("Cycles", "÷ broadcast", "Utilisation", "Weight reads", "Energy, estimated")
    return markdown(("Workload and array", *headings), rows)


def scale_sim_table(peers: Peers) -> str:
    rows, totals = [], [0, 0, 0]
    for name, (count, layer) in RESNET18.items():
        report = _alone(layer)
        parts = report.breakdown
        on_array = parts.useful + parts.padding + parts.pipeline
        cycles = report.total_cycles, on_array, peers.scale_sim(layer)[0]
        totals = [total + count * own for total, own in zip(totals, cycles, strict=True)]
        rows.append((name, count, layer.positions, *cycles, f"{cycles[0] / cycles[2]:.2f}"))
    count = sum(count for count, _ in RESNET18.values())
    rows.append(("All", count, "", *totals, f"{totals[0] / totals[2]:.2f}"))
    headings = ("Layers", "Positions", "Our cycles", "Of those, the array's", "SCALE-Sim's")
    return markdown(("Shape", *headings, "Ours ÷ its"), rows)


def _alone(layer: Convolution) -> tw.Report:
    """From the same topology file as SCALE-Sim reads."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layer.csv")
        path.write_text(layer.topology)
        return tw.compile(path, SYSTOLIC).report()
