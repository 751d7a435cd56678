"""From scheduled kernels to instructions: packing, addresses, emitting and waits."""
