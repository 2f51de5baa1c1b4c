"""Writing LeRobot datasets. Start at `export.export`."""
