"""Jobs on a whole store: verifying, repairing and publishing."""
