"""The batched optimiser and its intervals. Knows no biology."""
