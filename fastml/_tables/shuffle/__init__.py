"""A partitioned table, and its shuffle in memory or on disk."""
