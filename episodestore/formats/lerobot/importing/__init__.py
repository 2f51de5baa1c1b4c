"""Reading LeRobot datasets. Start at `reader.LeRobot`."""
