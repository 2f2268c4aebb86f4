"""The `Tensor` class and its ops. They import each other, and so are one package."""
