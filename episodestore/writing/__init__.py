"""Public writing: the writer, recordings and merging."""
