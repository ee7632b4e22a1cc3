"""The built-in implementations: a package each, with a module per primitive."""
