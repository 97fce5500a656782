"""The real daemon on a simulated cluster: first a story, then a place to try things."""
