"""Addresses that are the same in every system, so that one firmware runs simulated and for real."""

ROM_BYTES = 16 << 10
DRAM_BASE = 0x4000_0000
ACCELERATOR_BASE = 0x8000_0000
CSR_PAGES = {"ctrl": 0, "uart": 1, "timer0": 2, "tilewright": 3, "sdram": 4}
"""LiteX would otherwise number them by which peripherals there are."""
