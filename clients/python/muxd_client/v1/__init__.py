"""Code generated from proto/muxd/v1 by `make generate`."""
