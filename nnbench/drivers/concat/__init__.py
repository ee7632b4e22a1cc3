"""Concatenation, with conversions of type and layout."""
