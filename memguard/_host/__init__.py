"""What the operating system says and does: use, limits, giving memory back."""
