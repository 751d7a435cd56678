from tilewright.hw_rtl.synthesis.floorplan import SITES, pin_multipliers
from tilewright.hw_rtl.synthesis.parts import PARTS

SITES_85F = SITES["ecp5-85f"]


def pinned(names):
    cells = {name: {"type": "MULT18X18D", "attributes": {}} for name in names}
    cells["lut"] = {"type": "LUT4", "attributes": {}}
    pin_multipliers(cells, SITES_85F)
    return {name: cell["attributes"].get("BEL") for name, cell in cells.items()}


def test_there_is_a_site_for_each_multiplier_of_the_part():
    assert len(set(SITES_85F)) == PARTS["ecp5-85f"].capacity.dsps


def test_multipliers_take_the_middle_in_the_order_of_their_numbers():
    sites = pinned(["array.$100", "array.$9", "lanes.$1", "array.$10"])
    in_order = [sites[name] for name in ("array.$9", "array.$10", "array.$100", "lanes.$1")]
    assert in_order == [
        "X58/Y34/MULT18_0",
        "X59/Y34/MULT18_1",
        "X62/Y34/MULT18_4",
        "X63/Y34/MULT18_5",
    ]
    assert sites["lut"] is None


def test_multipliers_beyond_the_sites_are_left_for_nextpnr_to_refuse():
    sites = pinned([f"array.${n}" for n in range(len(SITES_85F) + 1)])
    assert list(sites.values()) == [*SITES_85F, None, None]
