"""LeRobot datasets. `importing` reads them, `exporting` writes them, and `layout` is all that the two share."""
