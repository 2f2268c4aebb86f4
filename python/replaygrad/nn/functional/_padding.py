"""_padding"""

__all__: list[str] = []
