"""Random valid kernels, and what must hold of them after each pass."""
