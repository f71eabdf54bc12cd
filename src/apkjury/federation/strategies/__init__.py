"""The rules that merge client models, one a file."""
