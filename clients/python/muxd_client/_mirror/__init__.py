"""The logic of a mirror, without I/O. The asyncio and blocking forms both drive it."""
