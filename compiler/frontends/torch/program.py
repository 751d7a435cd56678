"""Small readers of the JSON that describes an exported program."""

from typing import Any

Json = Any


def names_in(argument: Json) -> list[str]:
    """The values that an argument refers to."""
    if isinstance(argument, list):
        return [name for each in argument for name in names_in(each)]
    if not isinstance(argument, dict) or "as_graph" in argument:
        return []
    ((kind, content), *_) = argument.items()
    return [content] if kind in ("name", "as_name") else names_in(content)


def user_arguments(module: Json, side: str) -> list[Json]:
    """What the caller gives on the `input` side, or gets on the `output` side."""
    specs = module["signature"][f"{side}_specs"]
    return [spec[f"user_{side}"]["arg"] for spec in specs if f"user_{side}" in spec]


def user_tensors(module: Json, side: str) -> list[str]:
    return [
        each["as_tensor"]["name"] for each in user_arguments(module, side) if "as_tensor" in each
    ]


def stored_tensors(module: Json) -> dict[str, tuple[str, str]]:
    """By its name in the graph, each stored tensor's kind and the name that its module gave it."""
    return {
        fields["arg"]["name"]: (kind, fields[f"{kind}_name"])
        for spec in module["signature"]["input_specs"]
        for kind, fields in spec.items()
        if kind in ("parameter", "buffer", "tensor_constant")
    }


def target_of(node: Json) -> str:
    return str(node["target"].removeprefix("torch.ops."))
