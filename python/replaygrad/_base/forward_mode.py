"""What forward mode must know of the function whose backward pass it transposes."""

import threading


class _State(threading.local):
    # Whether a backward pass runs only in order to be transposed.
    is_transposing = False
    # How often the user's code has turned gradient tracking off inside a transform. That would stop
    # a tangent, which in PyTorch it does not.
    cuts = 0


forward_mode = _State()
