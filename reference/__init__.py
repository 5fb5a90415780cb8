"""Plain implementations of the equations as printed, for the tests and the benchmarks."""
