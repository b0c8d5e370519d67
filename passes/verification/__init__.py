"""The parts of `verify`: the dialect's ops, the standard ones, and FIFOs."""
