"""Naming the units that a design leaves out, where one of them would take work off the host."""

from collections.abc import Collection
from dataclasses import replace

from tilewright.compiler.graph.fused import members_of
from tilewright.compiler.graph.ir import Node
from tilewright.compiler.partition.regions import Region
from tilewright.compiler.partition.splitting import Splitter, is_all_on_host


class AbsentUnits:
    def __init__(self, splitter: Splitter) -> None:
        self._own, self._keys = splitter, list(splitter.accelerator.left_out)
        self._with_units_back: dict[frozenset[str], Splitter] = {}

    def explained(self, region: Region, node: Node | None = None) -> Region:
        """With the keys that would help as its reason, if there are any. Work that fell to the host
        may have been fused there, so if the region is a whole `node`, each member counts alone."""
        if region.device == "accel" or not self._keys:
            return region
        members = members_of(node) if node else []
        stranded = [member for member in members if not self._own.could_run(member)]
        was_refused = not members and is_all_on_host(self._own.split(region))

        def would_help(keys: Collection[str]) -> bool:
            other = self._with_back(frozenset(keys))
            helps_whole = was_refused and not is_all_on_host(other.split(region))
            return helps_whole or any(map(other.could_run, stranded))

        if not would_help(self._keys):
            return region
        enough = [key for key in self._keys if would_help({key})]
        needed = (key for key in self._keys if not would_help({*self._keys} - {key}))
        joint = " or " if enough and len(stranded) < 2 else " and "
        settings = joint.join(f"{key}=true" for key in enough or list(needed) or self._keys)
        reason = f"this design leaves out a unit that it needs; set {settings}"
        return replace(region, reason=reason)

    def _with_back(self, keys: frozenset[str]) -> Splitter:
        if keys not in self._with_units_back:
            self._with_units_back[keys] = Splitter(self._own.accelerator.with_units_back(keys))
        return self._with_units_back[keys]
