"""Training: the compiled step, the loop around it, and the reports on both."""
