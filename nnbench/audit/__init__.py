"""`nnbench audit`: planted faults and correct variants go through the real check."""
