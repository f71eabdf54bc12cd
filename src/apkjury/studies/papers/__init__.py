"""The studies of `apkjury reproduce`, one paper a module."""
