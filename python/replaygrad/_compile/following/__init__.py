"""Following the user's Python as it runs in a trace.

For the length of a trace, each of the user's functions runs a copy of its code with hooks in it
(`instrument`). The hooks show a `Follower` every read, store and call, which notes those that
concern objects from outside the trace: `reads` become guards, and `changes` become effects.
"""
