"""The parts of `insert-sync`, which docs/sync.md describes. `planning` runs them:

canonical -> reduction (asks happens_before, calls placement) -> ids (calls pressure) -> materialise
"""
