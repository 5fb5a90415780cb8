"""Times the library against the plain reference under tests/. Run `python -m benchmarks --help`."""
