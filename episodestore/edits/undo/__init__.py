"""Taking back one edit, and keeping all that was done since.

`choice` finds the edit's versions. Each thing that the edit changed goes back by the rule in `merging`: a field, an
attr, an episode's steps or its task. `payload` finds the values, and `reversal` writes the result.
"""
