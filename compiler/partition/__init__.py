"""Deciding, block by block, what runs on the accelerator and what on the host."""
