"""Scores say which episodes to look at first. Unlike a finding, each episode has one of each kind.

`kinds` names them, `scoring` works them out, and `trimming` turns idle ends into fixes. They take fields for what the
doctor does, and measure against the whole store, so that an episode has the same score in every view.
"""
