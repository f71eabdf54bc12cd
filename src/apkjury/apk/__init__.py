"""From a file to the facts of an app."""
