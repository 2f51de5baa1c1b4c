"""Looking into a store: summaries, pictures and the doctor. Nothing here prints."""
