"""What every export shares, and the exporters that need no package of their own. To add one, read `target`.

`driver` settles the `rate`, and hands an exporter a `target`. `fields` sorts the store's fields by role and reads
them, joined into `vectors` where a format needs that. `hdf5` writes arrays and attrs for the formats that use it.
`presence` finds the values that are missing, and `losses` reports what a format with one rate leaves out.
"""
