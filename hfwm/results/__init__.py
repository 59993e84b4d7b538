"""What detection returns, and its views. Views compute no statistics."""
