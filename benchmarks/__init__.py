"""streamnb beside its peers. Run `make bench`; docs/measurements.md gives the method."""
