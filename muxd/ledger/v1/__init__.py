"""Generated from proto/muxd/ledger/v1 by `make generate`."""
