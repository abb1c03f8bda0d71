"""As much of MATLAB as case files use."""
