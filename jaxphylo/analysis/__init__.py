"""What a user asks for: checks the input and returns results."""
