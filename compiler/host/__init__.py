"""The host back end: loop IR to machine code, through LLVM."""
