"""Programs that muxd is compared with. Each runs in a process of its own."""
