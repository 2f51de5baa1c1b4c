"""Public reading: a store and its episodes."""
