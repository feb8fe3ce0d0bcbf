"""Parameters to arrays: rate matrices, frequencies and site classes."""
