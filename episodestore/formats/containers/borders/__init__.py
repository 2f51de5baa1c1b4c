"""Where episodes begin in named arrays, and which rows are their steps.

A *mark* is an array that tells of borders: end flags, episode numbers, a list of lengths. *Bounds* are the first row of
each episode, then the number of rows. A *lane* is one index of an axis for episodes or environments beside time.

`layout` takes the decisions for a table, in this order. Each is made by the user's setting if there is one, else by
what the file shows. If the file leaves it open, the import stops and asks.

1. Is each row a step? `time_axis` looks for a second leading axis, and `lanes` lays the lanes end to end.
2. Are the last rows data? `padding` goes by a mask, a length or blank rows. (`lanes` does the same for each lane,
   with `fillers` for other kinds of padding.)
   `spare_rows` trims rewards and flags that have a row too many, and `ordering` sorts rows that are out of order.
3. Which marks cut the table? `choosing` takes those of --split-on, else the format's own list, else those that go by
   their `names`. `by_row` reads the marks that have a value for each row, and `by_list` those with one for each
   episode. `bounds` has the arithmetic of both.
4. Is an observation's action in its own row, or in the next? `pairing`.
5. Is the row after an end flag only a reset? `autoreset`.
6. The time limit, if one is given, cuts what is still longer.

`endings` then reads from the flags how each episode ended.
"""
