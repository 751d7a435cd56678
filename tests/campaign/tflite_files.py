"""What the campaign does with a TFLite file. `onnx_files` has the same functions."""

from support.tflite_models import invoke, litert, packed, unpacked
from tilewright.compiler.frontends.tflite import import_tflite
from tilewright.compiler.frontends.tflite.model_file import read_model


def graph_of(model):
    return import_tflite(model, "model")


def input_names(model):
    graph = unpacked(model).subgraphs[0]
    return [graph.tensors[index].name.decode() for index in graph.inputs]


def operators(model):
    return [operator.kind for operator in read_model(model).operators]


def outputs(model):
    return list(map(int, unpacked(model).subgraphs[0].outputs))


def results(model):
    """The tensors at which it may be cut, in the order that they are made."""
    graph = unpacked(model).subgraphs[0]
    return [int(index) for operator in graph.operators for index in operator.outputs]


def oracle(model, samples):
    return invoke(litert(model), samples)


def tensor_values(model, samples, tensors):
    interpreter = litert(model, keep_all=True)
    invoke(interpreter, samples)
    return [interpreter.get_tensor(index) for index in tensors]


def expected_outputs(model, samples, from_oracle):
    return from_oracle


def cut(model, samples, ends, new_inputs):
    """Only the operators between some inputs, old or new, and these ends; and its samples."""
    file = unpacked(model)
    graph, needed, kept = file.subgraphs[0], set(ends), []
    for operator in reversed(graph.operators):
        if needed.intersection(operator.outputs) - new_inputs.keys():
            kept.insert(0, operator)
            needed.update(map(int, operator.inputs))
    given = dict(zip(map(int, graph.inputs), samples, strict=True)) | new_inputs
    made = {index for operator in kept for index in operator.outputs}
    used = {index: array for index, array in given.items() if index in needed - made}
    for index, array in used.items():
        graph.tensors[index].shape = list(array.shape)
    graph.operators, graph.inputs, graph.outputs = kept, list(used), ends
    return packed(file), list(used.values())
