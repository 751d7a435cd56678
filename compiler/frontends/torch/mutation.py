"""What a program changes in place: tensors under other names, and state between runs."""

from collections.abc import Callable, Container

from tilewright.compiler.frontends.torch.handlers import VIEWS, operator_name
from tilewright.compiler.frontends.torch.program import (
    Json,
    names_in,
    stored_tensors,
    target_of,
)

_RUNNING_STATISTICS = ("running_mean", "running_var")


class Memory:
    """Follows which names share memory, node by node."""

    def __init__(self, module: Json, storage_of: Callable[[str], str]) -> None:
        self._module, self._stored = module, stored_tensors(module)
        self._sharing: dict[str, list[str]] = {}  # the names that may share a tensor's memory
        self.overwritten: set[str] = set()
        """Names whose contents have been changed since they were made."""
        self._successors: dict[str, str] = {}  # the result of changing all of a name in place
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
            self._successors.update(zip(first[:1], outputs, strict=False))
            self._share(first, outputs)
        elif _is_in_place(node) or self._is_view(node, first, outputs):
            self._share(first, outputs)
        self._overwrite(_updated_statistics(node))

    def changes(self) -> dict[str, str | None]:
        """For each stored tensor that a run changes, the name that has all its new contents. There
        is none if it was changed through a view."""
        reported = {
            fields[f"{kind.removesuffix('_mutation')}_name"]: fields["arg"]["name"]
            for spec in self._module["signature"]["output_specs"]
            for kind, fields in spec.items()
            if kind in ("buffer_mutation", "parameter_mutation")
        }
        found: dict[str, str | None] = {}
        for name, (_, stored_name) in self._stored.items():
            latest = name
            while latest in self._successors:
                latest = self._successors[latest]
            if stored_name in reported:
                found[name] = reported[stored_name]
            elif name in self.overwritten or self._sharing_changed(name, reported):
                found[name] = None if latest in self.overwritten or latest == name else latest
        return found

    def _sharing_changed(self, name: str, changed: Container[str]) -> bool:
        stored = (other for other in self._sharing[name] if other in self._stored)
        return any(self._stored[other][1] in changed for other in stored)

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
