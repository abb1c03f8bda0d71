"""The data sets of PGLearn and OPFData."""
