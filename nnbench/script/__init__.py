"""Command lines and batch files become jobs."""
