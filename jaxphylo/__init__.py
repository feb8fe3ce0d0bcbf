"""Fast phylogenetic likelihoods on JAX."""
