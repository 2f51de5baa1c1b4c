"""MCAP files as an export writes them. Those of other programs are read by `formats.ros`.

`export` writes the `topics` of each episode where `schedule` puts it in time, and `reader` takes such a file back.
`values` turns one value into a ROS 2 message and back, and `layout` has the names that both sides use.
"""
