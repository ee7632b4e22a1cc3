"""The parent process: it plans a run, hands the jobs to workers, and survives their crashes."""
