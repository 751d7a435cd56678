"""Random values for the keys of the DRAM, the bus and the queues."""

from tilewright.accel.dram_standards import STANDARDS


def random_dram_keys(random, standard=None):
    """Keys that need no new RTL build. Half the devices keep their standard's timings."""
    standard = standard or str(random.choice(["fixed", *STANDARDS]))
    keys = {"dram.standard": standard, "clock_mhz": float(random.choice([50, 100, 333.3, 1000]))}
    if standard == "fixed":
        return keys | {"dram.latency": int(random.choice([1, 3, 32, 1000]))}
    if random.random() < 0.5:
        return keys
    short = ("t_cl", "t_cwl", "t_rcd", "t_rp", "t_rtp", "t_wr", "t_wtr", "t_rtw", "t_rrd")
    own = {name: random.integers(12) for name in short}
    own |= {
        "t_ras": own["t_rcd"] + random.integers(30),
        "t_faw": own["t_rrd"] * random.integers(12),
        "t_ccd": STANDARDS[standard].access_clocks + random.integers(2),
        "t_rfc": random.integers(100),
        "t_refi": random.choice([0, 200, 1500]),
        "banks": random.choice([1, 2, 16]),
        "row_bytes": random.choice([128, 512, 8192]),
        "data_bits": random.choice([8, 32, 64]),
        "controller_latency": random.choice([0, 1, 25]),
        "bank_change_cycles": own["t_rrd"] % 3 * 4,
    }
    return keys | {f"dram.{name}": int(value) for name, value in own.items()}


def random_bus_keys(random):
    """Keys that shape the hardware."""
    keys = {
        "dram.bytes_per_cycle": 2 ** random.integers(1, 8),
        "dram.outstanding_bursts": random.choice([1, 2, 5, 8, 30, 64]),
    }
    for queue in ("fetch", "load", "weights", "store", "compute"):
        keys[f"queues.{queue}"] = random.choice([1, 2, 3, 8, 21, 64])
    return {key: int(value) for key, value in keys.items()}
