"""Files to and from the types in core."""
