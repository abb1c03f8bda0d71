"""The exact AC problem on the block interior point."""
