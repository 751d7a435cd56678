"""From scheduled layers to a program in DRAM."""
