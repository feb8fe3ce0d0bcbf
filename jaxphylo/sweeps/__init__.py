"""Many jobs from one config, with their results on disk."""
