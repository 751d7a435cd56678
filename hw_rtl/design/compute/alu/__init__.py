"""What the ALU adds to the compute pipeline."""
