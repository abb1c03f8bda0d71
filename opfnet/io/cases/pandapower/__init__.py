"""pandapower nets, read as their power flow reads them, and their result tables."""
