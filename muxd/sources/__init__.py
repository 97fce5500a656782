"""Runs the core's machines against one cluster. It decides nothing about order or resets."""
