"""Ops that are defined in Python, with CUDA text or PTX."""
