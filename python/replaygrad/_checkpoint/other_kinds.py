"""Says what a file is that `load` cannot read, and what to do with it."""

import io
import json
import re
import zipfile

_RESAVE = "read it with the library that wrote it, and save its weights as safetensors"

# By a pattern for the first bytes.
_KINDS = {
    rb"\x80[\x02-\x05]": "a pickle file that is not from torch.save; read it with pickle.load",
    rb"\x93NUMPY": "a NumPy file; read it with numpy.load",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"BZh": "compressed with bzip2; unpack it first",
    rb"\xfd7zXZ": "compressed with xz; unpack it first",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it first",
    rb"7z\xbc\xaf": "a 7-Zip archive; unpack it first",
    rb".{257}ustar": "a tar archive; unpack it first",
    rb"\x89HDF": f"an HDF5 file, as Keras and h5py write; {_RESAVE}",
    rb"GGUF": f"a GGUF file; {_RESAVE}",
    rb".{4}TFL3": f"a TensorFlow Lite model; {_RESAVE}",
    # Protobuf's fields for the IR version, and for the producer or the graph.
    rb"\x08[\x03-\x1f][\x12\x3a]": "an ONNX model, which holds a graph; run it with onnxruntime",
    rb"PAR1": "a Parquet table; read it with pandas, polars or pyarrow",
    rb"ARROW1": "an Arrow table; read it with pandas, polars or pyarrow",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file itself with git lfs pull",
    rb"(?i:\s*<(!doctype )?html)": "a web page, not a safetensors file; download the file itself",
}


def by_signature(content: bytes) -> str | None:
    """Returns the end of a sentence "The file is ...", if its first bytes tell."""
    if content.startswith(b"PK\x03\x04"):
        return _archive(content)
    return next((kind for start, kind in _KINDS.items() if re.match(start, content, re.S)), None)


def _archive(content: bytes) -> str:
    try:
        names = [
            name.rpartition("/")[2] for name in zipfile.ZipFile(io.BytesIO(content)).namelist()
        ]
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return "a zip archive that is cut short or damaged, not a safetensors file; fetch it again"
    if "constants.pkl" in names:
        return (
            "a TorchScript archive, which holds code. Convert it where PyTorch is installed: "
            "torch.save(torch.jit.load(old).state_dict(), new)"
        )
    if all(name.endswith(".npy") for name in names):
        return "a NumPy .npz archive; read it with numpy.load, whose result load_state_dict takes"
    if "model.weights.h5" in names:
        return f"a Keras model; {_RESAVE}"
    return "a zip archive; unpack it first"


def as_json(content: bytes) -> str | None:
    """As `by_signature`, if the whole file is a JSON object or list."""
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        return None
    if isinstance(parsed, dict) and isinstance(parsed.get("weight_map"), dict):
        return "the index of a sharded model; pass its path, so that the shards beside it are found"
    is_document = isinstance(parsed, dict | list)
    return "JSON text, not a safetensors file; read it with json.load" if is_document else None
