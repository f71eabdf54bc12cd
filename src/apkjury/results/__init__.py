"""The typed documents that runs return."""
