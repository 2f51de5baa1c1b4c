"""Changes to stored episodes and fields. Each is one commit."""
