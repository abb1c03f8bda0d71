"""The compiled block interior point. One source serves a single scenario and a SIMD register of them."""
