"""Checks and times code that works on an array library's arrays: plain functions, and the peers that are frameworks.

Each library has a module here with an `open_device(engine)`. The transfers, the guards and the clock are shared.
"""
