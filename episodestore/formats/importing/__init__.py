"""What every import shares. To add a format, read `formats.source`: it needs nothing here.

`driver` runs an import, with the user's `formats.options`:

1. `discovery` finds the datasets, and `jobs` lists and reads their units of work.
2. `loader` takes each episode to the store. `conform` applies the options, `labels` settles its rate and attrs,
   `fit` checks it against the store's fields and widens those, `by_step` holds a stream that the store has as steps,
   `drafts` encodes it, and `destination` commits it: a large one by way of `staging`.
3. An episode whose key is `known` is passed over, after the checks in `rerun`. `corrections` knows a stored one
   whose key has changed.
4. With several workers, `parts` gives each a store of its own, in `processes` or on a `cluster`, and joins those.
"""
