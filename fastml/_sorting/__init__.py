"""Sample sort's buckets and splitters, hash grouping and ranks within segments."""
