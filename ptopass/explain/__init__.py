"""Says why a kernel is synchronised as it is."""
