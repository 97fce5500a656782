"""What the cases share: clusters, the daemon, the load generator and ways to measure them."""
