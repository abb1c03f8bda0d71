"""The methods, and the one registry of what each can do."""
