"""A whole system around the accelerator: VexRiscv and LiteDRAM, put together by LiteX."""
