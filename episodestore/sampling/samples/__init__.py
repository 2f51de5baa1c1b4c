"""The public sample sets. Each checks its arguments, and is a facade over a `SampleReader`."""
