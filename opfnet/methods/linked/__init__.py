"""Periods that storage and ramps link, as one exact problem over copies of the grid."""
