"""Two real daemons, less their sockets, in a modelled world on a virtual clock.

clock     an event loop that skips to its next timer
history   what really happened in the cluster
server    an API server over that history, with its faults
etcd      the ledger of that history, sound or not
replica   the real hub, drivers and core, over that server
client    the loop that the proto prescribes
checker   the promises, judged against the true history
script    what a seed stands for: a setting and a list of actions
world     plays a script
shrink    cuts a failing script down
"""
