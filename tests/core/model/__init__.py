"""A world for the real core to run in, with no I/O: everything but muxd.core is a model.

cluster   the true history
watch     one source's lagging view of it
replica   what the hub does: shares feeds, wakes readers, meets their needs
client    the loop that the proto prescribes
checker   the promises, judged against the true history
world     all of these, driven from a seed
"""
