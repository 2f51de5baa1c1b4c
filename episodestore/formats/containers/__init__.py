"""The kinds of file that several formats are made of."""
