"""Carries a plan out: on the reactor, in a thread or in a worker."""
