"""Plain modules and functions on tensors, each usable alone in a loop of your own."""
