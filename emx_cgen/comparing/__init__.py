"""What `verify` and the harness share: test data, the reference engines, and the comparison of values."""
