"""The batched optimiser, its intervals, and the sampler. Knows no biology."""
