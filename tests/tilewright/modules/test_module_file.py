"""A module's bytes are repeatable, and damage to them gives a result or a message."""

import hashlib
import json
import os
import pickle
import re
import struct
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from support.damage import altered, assert_read_or_refused, damaged
from support.networks import Network, same
from support.shared import ROOT
from tilewright.compiler import serialize
from tilewright.compiler.lower import plan_graph
from tilewright.compiler.records.apply import recorded_plan
from tilewright.compiler.records.keys import program_keys

_PREFIX = struct.Struct("<8sII32s")
_GRAPH_PREFIX = struct.Struct("<8sQ")
_ODD_VALUES = (0, 1, 2, 3, -1, 31, 64, 200, -200, 2**31, 2**70, 0.5, None, "x", "int32", [])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    net = Network((1, 4, 4, 3))
    x = net.conv(net.input, 4, (3, 3))
    x = net.add(x, net.pool(x, "max", (3, 3), same((3, 3))))
    path = tmp_path_factory.mktemp("module") / "m.twm"
    tw.compile(net.build(net.dense(net.reshape(x, (1, 64)), 2)), "tiny").save(path)
    return path.read_bytes()


def split(data):
    """The header's text, the graph's text and the arrays."""
    end = _PREFIX.size + _PREFIX.unpack_from(data)[2]
    start = end + _GRAPH_PREFIX.size
    stop = start + _GRAPH_PREFIX.unpack_from(data, end)[1]
    return [data[_PREFIX.size : end], data[start:stop], data[stop:]]


def joined(like, header, graph, arrays):
    """With the lengths and the checksum repaired."""
    rest = header + _GRAPH_PREFIX.pack(b"TWGRAPH\n", len(graph)) + graph + arrays
    mark, version, *_ = _PREFIX.unpack_from(like)
    return _PREFIX.pack(mark, version, len(header), hashlib.sha256(rest).digest()) + rest


def with_a_value_changed(text, random):
    values = list(re.finditer(rb'(?<=[:\[,])(-?[\d.]+|null|false|true|"\w*")(?=[,\]}])', text))
    value, odd = values[random.integers(len(values))], random.integers(len(_ODD_VALUES))
    return text[: value.start()] + json.dumps(_ODD_VALUES[odd]).encode() + text[value.end() :]


def test_any_changed_byte_is_noticed(saved, tmp_path):
    for data in damaged(saved, 200):
        (tmp_path / "m.twm").write_bytes(data)
        if data[12:] != saved[12:]:
            with pytest.raises(tw.TilewrightError, match=r"m\.twm"):
                tw.load(tmp_path / "m.twm")


@pytest.mark.parametrize(
    ("seed", "count"), [(0, 30), pytest.param(1, 1000, marks=pytest.mark.full)]
)
def test_damage_behind_a_good_checksum_gives_a_result_or_a_message(saved, tmp_path, seed, count):
    assert joined(saved, *split(saved)) == saved
    random, refused = np.random.default_rng(seed), 0
    for number in range(count):
        parts, which = split(saved), random.choice(3, p=(0.1, 0.85, 0.05))
        if which == 2 or random.random() < 0.1:
            parts[which] = next(damaged(parts[which], 1, seed=[seed, number]))
        else:
            parts[which] = with_a_value_changed(parts[which], random)
        (tmp_path / "m.twm").write_bytes(joined(saved, *parts))
        try:
            module = tw.compile(tmp_path / "m.twm", device=("sim", "host")[number % 4 == 0])
            module.run().report.to_json()
        except tw.TilewrightError:
            refused += 1
    assert 0 < refused < count


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", ["state", "sizes_vary"])
def test_such_damage_to_state_or_to_ranges_and_their_scales_does_too(name, count, tmp_path):
    stem = ROOT / "tests" / "fixtures" / "2" / name
    saved, x = stem.with_suffix(".twm").read_bytes(), np.load(stem.with_suffix(".npz"))["x"]
    random = np.random.default_rng(0)

    def copy(number):
        header, graph, rest = split(saved)
        keys = json.loads(header)
        if not (resizable := keys["resizable"]):
            graph = with_a_value_changed(graph, random)
        elif number % 4 == 0:
            keys["resizable"] = json.loads(next(altered(resizable, 1, seed=number)))
        elif number % 4 == 1:  # The model's own file.
            size = resizable["size_bytes"]
            rest = rest[:-size] + next(damaged(rest[-size:], 1, seed=number)).ljust(size)[:size]
        else:
            scales = json.loads(resizable["scales"])
            resizable["scales"] = next(altered(scales, 1, seed=number)).decode()
        return joined(saved, json.dumps(keys).encode(), graph, rest)

    copies = map(copy, range(count))
    assert_read_or_refused(copies, tmp_path / "m.twm", lambda p: tw.load(p).run(x).report.to_json())


@pytest.mark.parametrize("command", ["run", "tune --db tuning.db --trials 0"])
def test_a_command_reads_a_modules_graph_once(command, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tw.compile("matmul:4x4x4", "tiny").save("m.twm")
    graphs, parse = [], serialize.graph_from_bytes
    monkeypatch.setattr(serialize, "graph_from_bytes", lambda b: graphs.append(b) or parse(b))
    assert cli(*command.split(), "m.twm", "--set", "dram.latency=9")[0] == 0
    assert len(graphs) == 1


def test_a_command_calls_a_header_with_a_changed_key_damaged(cli, tmp_path):
    tw.compile("matmul:4x4x4").save(path := tmp_path / "m.twm")
    path.write_bytes(path.read_bytes().replace(b"gemm.block_in", b"gemm.block_im"))
    status, _, error = cli("run", path)
    assert status == 2 and "truncated or damaged" in " ".join(error.split())


@pytest.mark.parametrize("text", ["{", "[1]", '{"a": []}'])
def test_a_damaged_tuning_record_is_ignored(text):
    module = tw.compile("matmul:4x4x4")
    graph, target = module.source.graph, module._target
    graph.tuned[str(program_keys(graph, target)[True])] = text
    plan = plan_graph(graph, target)
    assert recorded_plan(plan, graph, target, True) is plan


_DIGESTS = """
import hashlib, sys, tilewright as tw
module = tw.compile("resnet8")
module.save(sys.argv[1])
print(hashlib.sha256(module.program.image()).hexdigest())
"""


def test_other_processes_and_hash_seeds_give_the_same_module_and_program(tmp_path):
    module = tw.compile("resnet8")
    module.save(tmp_path / "here")
    command = [sys.executable, "-c", _DIGESTS, "there"]
    printed = subprocess.check_output(
        command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": "1"}, text=True
    )
    assert printed.strip() == hashlib.sha256(module.program.image()).hexdigest()
    assert (tmp_path / "there").read_bytes() == (tmp_path / "here").read_bytes()


def test_a_module_that_has_run_can_be_pickled_to_another_process():
    builder = tw.graph.GraphBuilder("floats")
    weights = builder.constant(np.random.default_rng(0).standard_normal((5, 8), "float32"))
    builder.output(
        "y", builder.apply(tw.graph.op("matmul"), builder.input("x", (4, 8), "float32"), weights)
    )
    module = tw.compile(builder.build(), "tiny", quantize="random", pipeline="zero", threads=2)
    result = module.run()
    script = (
        "import pickle, sys; module = pickle.load(sys.stdin.buffer); "
        "pickle.dump((module.run(), module.quantization_errors), sys.stdout.buffer)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(module))
    there, errors = pickle.loads(printed)
    np.testing.assert_equal(there.outputs, result.outputs)
    assert there.report == result.report and errors == module.quantization_errors != []


def test_a_pipeline_with_no_name_serves_pickles_and_what_if():
    pipeline = tw.graph.Pipeline(tw.graph.get_pipeline(), plan_memory=False)
    module = tw.compile("resnet8", pipeline=pipeline)
    assert pickle.loads(pickle.dumps(module)).report() == module.report()
    assert module.report().total_cycles > tw.compile("resnet8").report().total_cycles
    assert tw.compile("matmul:4x4x4", pipeline=pipeline).what_if()
