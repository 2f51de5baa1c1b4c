"""The doctor finds data that is intact but will hurt training. It changes nothing.

A finding names an episode, a field and steps, and comes with any command that mends it. An **error** breaks
training, a **warning** is most likely a fault, and a **note** may well be meant: a deterministic task has true
duplicates, and a collision is a true spike.

The rules of the checks use three words:

- A *pause* is 10 steps, or half a second if that is more, by the attribute `fps` or else by the steps' times.
- A dimension's *range* holds 98% of its values in the episodes examined, leaving out any that are over 10,000 times
  the field's usual size.
- *Cutting* is a `trim` to the longest clean stretch if that keeps three quarters of the episode, and else a `delete`.
  Idle ends do not count.

Every check leaves out what is missing. Those of values look at all of a stream's readings, each once.

Ragged fields, and values of more than 32 KiB that are not pictures, are checked only for NaN, infinity and duplicates.
Every frame is decoded once, so cameras set the time. Memory grows with the number of episodes and the steps of the
longest one, not with the store.

To add a check, write a function from `DoctorInput` to findings, list it in `report.py`, and give the name that its
findings carry a level and a title in `findings.CHECKS`.
"""
