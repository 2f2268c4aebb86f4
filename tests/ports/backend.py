"""The library for a script that is run by itself: `BACKEND=torch python vae.py`."""

import importlib
import os

torch = importlib.import_module(os.environ.get("BACKEND", "replaygrad"))
