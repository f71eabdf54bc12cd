"""The eleven feature selectors."""
