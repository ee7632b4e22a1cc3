"""Types, layouts, loop nests, guarded buffers and .npz files."""
