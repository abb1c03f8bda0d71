"""Cases, tables of scenarios and other projects' data sets. A format's libraries are imported when it is met."""
