"""xDSL module passes, one job each."""
