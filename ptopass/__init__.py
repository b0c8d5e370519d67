"""A compiler from .pto tile kernels to race-free pto-isa C++."""
