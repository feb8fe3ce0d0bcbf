"""A scan for selection as one self-contained HTML page."""
