"""Feature tables: the type, its readers and the registry of public data sets."""
