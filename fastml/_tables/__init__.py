"""Read files and frames as Arrow batches. The entry point is `sources.plan_partitions`.

Every row of the input reaches a batch, or reading raises a ValueError with the file, the line and the cause.
"""
