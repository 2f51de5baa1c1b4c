"""RLBench demos."""
