"""Threshold counts: the totals of positives and negatives at each distinct score, overall and by group."""
