"""The ordering rules, as synchronous state machines with no I/O and no clock."""
