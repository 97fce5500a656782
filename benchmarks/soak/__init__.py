"""Constant churn against `muxd serve`, to see its memory, tasks and descriptors level off."""
