"""Worker processes, and what happens when they crash or hang."""
