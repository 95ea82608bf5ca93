"""Speed comparisons, all driven by the table in `workloads`."""
