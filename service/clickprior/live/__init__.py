"""The running service, with no knowledge of HTTP: scoring, counting events and following the pointer."""
