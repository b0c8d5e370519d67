"""Executes kernels: a second, naive reading of the hardware's rules.

`interpreter` runs a function and leaves a `trace`; `block` runs the cores of a block together, joined by their `links`.
`races`, `redundant`, `dataflow` and `timing` each watch a run, and `explore` makes many, on the inputs of
`input_search`. All this shares only the ops' definitions and the target with the passes that it judges, so that
each checks the other.
"""
