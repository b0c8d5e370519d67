"""Puts what the machine found into words, and into JSON."""
