"""From blocks of values to their statistics, with no knowledge of stores.

`moments.Stats` is what users get. It takes its means from `totals.py`, and its quantiles from `quantiles.py`.
"""
