"""From blocks of values to their statistics."""
