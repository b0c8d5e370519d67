"""The parts of `insert-sync`: needs -> selection -> ids (with relief) -> materialise."""
