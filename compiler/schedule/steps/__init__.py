"""What each step of a schedule does to a kernel, and when it is refused."""
