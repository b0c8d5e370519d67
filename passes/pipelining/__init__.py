"""The parts of -O2. They work on a `Kernel`, whose tiles have no addresses, and `rewrite` puts it back into the IR."""
