"""Every decision about order, proofs, resuming and resetting. docs/architecture.md is the guide."""
