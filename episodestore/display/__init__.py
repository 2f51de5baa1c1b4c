"""Pictures of values, and what a notebook shows."""
