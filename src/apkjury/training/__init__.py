"""From a table to a detector: split, scale, select, fit, choose the threshold."""
