"""Reduction over any axes."""
