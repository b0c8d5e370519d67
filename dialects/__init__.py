"""The xDSL dialects."""
