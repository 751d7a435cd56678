"""What a program changes in place: tensors under other names, and state between runs."""

from collections.abc import Callable

from tilewright.compiler.frontends.torch.handlers import VIEWS, operator_name
from tilewright.compiler.frontends.torch.program import (
    Json,
    names_in,
    stored_tensors,
    target_of,
    user_tensors,
)

_RUNNING_STATISTICS = ("running_mean", "running_var")


class Memory:
    """Follows which names share memory, node by node."""

    def __init__(self, module: Json, storage_of: Callable[[str], str]) -> None:
        self._module, self._stored = module, stored_tensors(module)
        self._sharing: dict[str, list[str]] = {}  # the names that may share a tensor's memory
        self.overwritten: set[str] = set()
        """Names whose contents have been changed since they were made."""
        storages: dict[str, list[str]] = {}
        for name, (_, stored_name) in self._stored.items():
            self._sharing[name] = storages.setdefault(storage_of(stored_name), [])
            self._sharing[name].append(name)

    def track(self, node: Json) -> None:
        """An in-place operator's result takes over from its argument, but not from other views."""
        given, outputs = _arguments(node), names_in(node["outputs"])
        first = next(iter(given.values()), [])
        if _is_in_place(node) and operator_name(target_of(node)) not in VIEWS:
            self._overwrite(first)
            self._share(first, outputs)
        elif _is_in_place(node) or self._is_view(node, first, outputs):
            self._share(first, outputs)
        self._overwrite(_updated_statistics(node))
        self._track_region(node)

    def state(self) -> list[tuple[str, str]]:
        """The kind and name of each stored tensor that one run changes for the next to read."""
        reported = {
            fields[f"{kind.removesuffix('_mutation')}_name"]
            for spec in self._module["signature"]["output_specs"]
            for kind, fields in spec.items()
            if kind in ("buffer_mutation", "parameter_mutation")
        }
        read = self._names_behind_the_outputs()
        return [
            (kind, stored_name)
            for name, (kind, stored_name) in self._stored.items()
            if name in read and (name in self.overwritten or stored_name in reported)
        ]

    def _is_view(self, node: Json, first: list[str], outputs: list[str]) -> bool:
        key = operator_name(target_of(node))
        if key == "einsum":  # of one operand, it may only transpose
            return len(_arguments(node)["tensors"]) == 1
        if key in ("to", "type_as"):
            tensors = self._module["graph"]["tensor_values"]
            types = {tensors[name]["dtype"] for name in (*first, *outputs) if name in tensors}
            return len(types) <= 1
        return key in VIEWS

    def _share(self, sources: list[str], views: list[str]) -> None:
        for source in sources[:1]:
            sharing = self._sharing.setdefault(source, [source])
            sharing += views
            self._sharing.update(dict.fromkeys(views, sharing))

    def _overwrite(self, names: list[str]) -> None:
        for name in names:
            sharing = self._sharing.setdefault(name, [name])
            self.overwritten.update(sharing)
            sharing.clear()

    def _track_region(self, node: Json) -> None:
        """A region such as `no_grad` is refused, but the state that it changes is named too."""
        arguments = [each["arg"] for each in node["inputs"]]
        for region in (each["as_graph"]["graph"] for each in arguments if "as_graph" in each):
            for outer, inner in zip(names_in(arguments), names_in(region["inputs"]), strict=False):
                self._share([outer], [inner])
            for inner_node in region["nodes"]:
                self.track(inner_node)

    def _names_behind_the_outputs(self) -> set[str]:
        needed = set(user_tensors(self._module, "output"))
        for node in reversed(self._module["graph"]["nodes"]):
            if needed.isdisjoint(names_in(node["outputs"])):
                continue
            read = names_in([each["arg"] for each in node["inputs"]])
            if operator_name(target_of(node)) == "copy":  # it takes only its target's shape
                read = read[1:]
            needed.update(set(read).difference(_updated_statistics(node)))
        return needed


def _arguments(node: Json) -> dict[str, list[str]]:
    """The names in each argument. For `einsum` the first is its equation, which has none."""
    named = {each["name"]: names_in(each["arg"]) for each in node["inputs"]}
    return {name: names for name, names in named.items() if name != "equation"}


def _is_in_place(node: Json) -> bool:
    name = target_of(node).removeprefix("aten.").partition(".")[0]
    return target_of(node).startswith("aten.") and name.endswith("_") and not name.endswith("__")


def _updated_statistics(node: Json) -> list[str]:
    """An instance norm that measures its input also moves its running statistics, unread."""
    given = {each["name"]: each["arg"] for each in node["inputs"]}
    if given.get("use_input_stats") != {"as_bool": True}:
        return []
    return names_in([given[name] for name in _RUNNING_STATISTICS])
