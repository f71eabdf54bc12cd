"""Render a result document for a terminal, as HTML or as Markdown."""
