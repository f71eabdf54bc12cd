"""The round loop, its strategies and the in-process cohort."""
