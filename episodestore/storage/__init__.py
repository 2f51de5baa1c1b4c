"""Episodes on disk: the commit, the table, snapshots and transactions."""
