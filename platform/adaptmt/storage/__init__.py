"""Local and remote files, atomic writes, checksums, and the cache of a node."""
