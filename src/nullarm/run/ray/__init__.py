"""The Ray backend. Only the bridge's process and Ray's own workers import Ray."""
