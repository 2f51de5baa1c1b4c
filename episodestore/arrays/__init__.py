"""Append-only Zarr v3 arrays, which know nothing of episodes.

A `layout.Layout` says where one array's bytes lie as of one commit. An `appender.Appender` adds rows and returns the
next layout, and a `reader.Reader`, whose class `choice.reader_for` picks, reads the rows of one, and checks
them against the CRCs that the appender has left.
"""
