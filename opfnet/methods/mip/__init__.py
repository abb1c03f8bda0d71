"""Mixed-integer programmes: writing them, solving them with HiGHS, and the blocks of a unit commitment."""
