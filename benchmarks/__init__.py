"""Measurements on real control planes. `python -m benchmarks --help` lists them."""
