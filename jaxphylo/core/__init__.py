"""State spaces, alignments, trees and errors. Needs NumPy only."""
