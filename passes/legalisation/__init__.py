"""The steps of `legalise` that only some kernels need."""
