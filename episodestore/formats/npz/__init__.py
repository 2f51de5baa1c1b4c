"""npz files: flat tables (OGBench, imitation, stable-baselines), or episodes (DrQ-v2, Dreamer, RoboBase).

`reader` is the format that the import driver sees. `archive` opens a file's arrays, `episode_files` tells a file of one
episode from a table, and `chunks` follows DreamerV3's episodes from file to file.
"""
