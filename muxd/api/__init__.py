"""The values that every layer speaks in. Nothing here depends on the rest of muxd."""
