"""Dependences between the tasks of a graph: generated for a frontend, or checked in a dump of the simpler runtime."""

from ptopass.tasks.graph import Task, TaskGraph
from ptopass.tasks.tensor import Tensor

__all__ = ["Task", "TaskGraph", "Tensor"]
