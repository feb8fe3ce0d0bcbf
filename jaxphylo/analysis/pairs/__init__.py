"""Distances, alignments and trees from pairs of proteins, under the pair HMM."""
