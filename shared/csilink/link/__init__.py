"""Both ends of the link, as state machines with no sockets and no clock."""
