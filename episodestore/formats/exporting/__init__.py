"""What every export shares, and the exporters that need one module."""
