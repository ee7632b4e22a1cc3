"""Records become text and files."""
