"""What it takes to estimate ω where sequences are proteins."""
