"""Records muxd's clients under faults, and checks them against etcd's own history."""
