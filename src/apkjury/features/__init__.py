"""What a column name means, and its value for an app."""
