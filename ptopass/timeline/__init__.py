"""Draws the modelled run of a kernel: as a page, a picture or a trace."""
