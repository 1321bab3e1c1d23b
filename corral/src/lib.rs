//! corral runs a coding agent in a container and decides, on the host, what may leave it.
