"""_embedding"""

__all__: list[str] = []
