"""Real processes and small logs, for the tests and the benchmarks."""
