"""CSV and JSON Lines logs, one row a step.

`reader` is the format that the import driver sees, and `settings` has its `--set` options. It takes a file through:

1. `text` turns bytes into lines, and `rows` turns those into cells by column, with `table` and `layout` for CSV.
2. `cells` reads one cell. `columns` and `decimals` decide from all of a column's cells what it holds.
3. `names` and `aliases` say what a column's name means, `plan` what it is for, and `grouping` which field it is in.
4. `order` and `clocks` put the rows in order, and `runs` cuts them where the log marks an episode's end.
5. `doubts` stops at signs of a wrong reading, and `pairing` finds the rows that are not whole steps.
6. `episodes` builds what is stored.

Where a file has two readings, the error names the setting for each.
"""
