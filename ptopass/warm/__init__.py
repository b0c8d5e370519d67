"""The warm process that compiles for the shim, and its client. See docs/compile-time.md."""
