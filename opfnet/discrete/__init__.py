"""Learning for discrete optimisation. Each subpackage stands alone, and the AC-OPF packages import none of them."""
