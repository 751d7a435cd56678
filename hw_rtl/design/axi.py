"""The AXI4 and AXI4-Lite ports, under their conventional signal names."""

from amaranth.lib.wiring import In, Out, Signature

from tilewright.hw_rtl.registers import ADDRESS_BITS, REGISTER_BITS

DRAM_ADDRESS_BITS = 32
MODIFIABLE_NON_BUFFERABLE = 0b0010
"""AxCACHE. A store's response must mean that DRAM has the data: a later load may depend on it."""


def memory_master(bus_bytes: int) -> Signature:
    address = {
        "id": Out(1),
        "addr": Out(DRAM_ADDRESS_BITS),
        "len": Out(8),
        "size": Out(3),
        "burst": Out(2),
        "lock": Out(1),
        "cache": Out(4),
        "prot": Out(3),
        "valid": Out(1),
        "ready": In(1),
    }
    channels = {
        "aw": address,
        "w": {
            "data": Out(8 * bus_bytes),
            "strb": Out(bus_bytes),
            "last": Out(1),
            "valid": Out(1),
            "ready": In(1),
        },
        "b": {"id": In(1), "resp": In(2), "valid": In(1), "ready": Out(1)},
        "ar": address,
        "r": {
            "id": In(1),
            "data": In(8 * bus_bytes),
            "resp": In(2),
            "last": In(1),
            "valid": In(1),
            "ready": Out(1),
        },
    }
    return Signature(
        {
            channel + name: member
            for channel, members in channels.items()
            for name, member in members.items()
        }
    )


def control_slave() -> Signature:
    return Signature(
        {
            "awaddr": In(ADDRESS_BITS),
            "awvalid": In(1),
            "awready": Out(1),
            "wdata": In(REGISTER_BITS),
            "wstrb": In(REGISTER_BITS // 8),
            "wvalid": In(1),
            "wready": Out(1),
            "bresp": Out(2),
            "bvalid": Out(1),
            "bready": In(1),
            "araddr": In(ADDRESS_BITS),
            "arvalid": In(1),
            "arready": Out(1),
            "rdata": Out(REGISTER_BITS),
            "rresp": Out(2),
            "rvalid": Out(1),
            "rready": In(1),
        }
    )
