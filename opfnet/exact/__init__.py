"""Exact AC optimal power flow: the block interior point, and Ipopt."""
