"""CSV and JSON Lines logs."""
