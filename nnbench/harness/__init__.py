"""What runs in a worker process: the check of one problem, and its timing."""
