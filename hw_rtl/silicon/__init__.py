"""The design in standard cells and SRAM macros: synthesised for a library, or estimated."""
