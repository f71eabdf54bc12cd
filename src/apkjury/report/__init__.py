"""Render a result document for a terminal or as HTML."""
