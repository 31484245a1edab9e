"""What an op is. Nothing here imports torch."""
