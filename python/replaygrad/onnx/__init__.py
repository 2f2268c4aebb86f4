"""Export of a model's inference graph to ONNX, with a free batch axis.

The model is traced at several batch sizes (`_tracing`), the traces are merged into one graph whose
sizes follow the batch (`_merging`), that graph is tried against the model (`_trial`), and it is
written in ONNX's operators (`_file`).
"""

from .._base.publishing import publish_all as _publish_all
from ._export import export
from ._graph import ExportError

__all__ = ["ExportError", "export"]

_publish_all(__name__)
