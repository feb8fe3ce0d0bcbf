"""Trees, alignments and structures whose truth is known."""
