"""The npz files of recorders that have rules of their own: OGBench, imitation, DrQ-v2, Dreamer and RoboBase.

`reader` is the format that the import driver sees. `episode_files` tells a file of one episode from a table, and
`chunks` follows DreamerV3's episodes from file to file.
"""
