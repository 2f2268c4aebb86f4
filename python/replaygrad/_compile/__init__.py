"""Compiled functions: tracing a Python function, and the guards that say when its plan is right."""
