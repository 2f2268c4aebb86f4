"""The generated line images, which live in the package so that its demo has them too."""

from replaygrad._demo.line_images import CLASS_NAMES, NOISE, SIDE, generate

__all__ = ["CLASS_NAMES", "NOISE", "SIDE", "generate"]
