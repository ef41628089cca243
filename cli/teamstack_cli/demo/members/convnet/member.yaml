# Starting a process takes longer than training a fold this small.
fold_jobs: false
