"""Learning for discrete optimisation. The AC-OPF packages import none of it."""
