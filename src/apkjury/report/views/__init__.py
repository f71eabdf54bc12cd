"""What each result document shows, as blocks that every renderer understands."""
