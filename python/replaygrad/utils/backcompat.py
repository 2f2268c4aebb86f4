"""Switches for warnings about code from before PyTorch 0.2. They can be set, and never warn."""

__all__ = ["broadcast_warning", "keepdim_warning"]


class _Switch:
    """A switch for a warning. It changes no result."""

    enabled = False


broadcast_warning, keepdim_warning = _Switch(), _Switch()
