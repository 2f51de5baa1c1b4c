"""Episodes under the indices of a ring buffer, for the RoboBase and YARR drop-ins.

It has a live buffer's rule of eviction, its transitions and its sum tree, but it is not a `LiveBuffer`. That one has
a single store, keeps its newest rows and its index in private memory, and loses an open episode to a kill. A ring spans
a store for each task, is drawn from in DataLoader workers, and leaves open episodes to `repair`. So it records with a
`Writer`, draws only committed episodes, and keeps its order and its priorities in files that the workers follow.
"""
