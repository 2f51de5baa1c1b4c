"""What every import shares: finding datasets, and writing their episodes to a store."""
