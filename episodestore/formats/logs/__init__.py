"""CSV and JSON Lines logs, one row a step.

A file passes through these modules in order:

- `text` turns bytes into lines, and `rows` turns those into cells by column, with `table` and `layout` for CSV.
- `cells` reads one cell, and `columns` decides from all of a column's cells what it holds.
- `names` and `aliases` say what a column's name means, and `plan` which columns make each field.
- `order` and `runs` put the rows in order and cut them where the log marks an episode's end.
- `pairing` finds the rows that are not whole steps, and `episodes` builds what is stored.

`reader` is the format that the import driver sees, and `settings` has its `--set` options.
"""
