"""How a `Mixture` works.

`reader` splits a batch's indices among the sources. Each `source` reads its part, in the mixture's order of dimensions,
which `alignment` finds. `layout` says what the united batch looks like, and `shares` draws from the sources.
"""
