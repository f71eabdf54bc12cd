"""The saved detector: scoring, reasons and the file."""
