"""From a failure to a bug report: drawing graphs, judging them by witnesses, and reducing those that fail."""
