"""Any layout: one reader for a tree of named arrays, whatever holds it.

`files` and `folders` open a container as a `tree`. `parts` finds the episodes and tables in that, with `regrouping` for
episodes that lie across arrays and `items` to tell a list of steps from one of episodes. `roles` gives each part's
arrays their standard names, by `spelling` or else by `positions`, and `stacking` makes columns of them. From there on a
part is a `containers.table.Table`. `reader` is the format that the import driver sees.
"""
