"""A second, naive reading of the hardware's rules: it executes kernels and looks at what they issue.

It shares only the ops' effects and the target with the passes that it judges.
"""
