"""Loads an implementation and calls it. Unless it is one of our own, this happens in a process of its own."""
