"""Every decision about order, proofs, resuming and resetting. No I/O, clock or randomness.

What a subscriber may be sent:  progress, source, lane, feed, reader, and need for what it lacks.
What upstream is asked:         machine, then follow, proof, audit, backfill and cluster.
"""
