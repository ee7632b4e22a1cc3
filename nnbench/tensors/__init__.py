"""Types, layouts, guarded buffers and .npz files."""
