"""Demonstrations that Unity ML-Agents recorded."""
