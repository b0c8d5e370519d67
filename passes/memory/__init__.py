"""The memory planner, which `plan-memory` and -O2 share."""
