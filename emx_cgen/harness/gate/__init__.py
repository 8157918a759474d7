"""The gate: what changed in the expectations, whether runs bear that out, and the honest ways through."""
