"""A store that is written and sampled at once.

`buffer` is the public class. It reaches a `LiveBuffer` (`live`) through a `handle`. That keeps the newest rows in
`pending`, finds steps by its `index` and `priorities`, and stores episodes through `commits` and the `journal`.
`ring` is for frameworks that number their steps as a ring, and draw them in other processes.
"""
