"""A state dict in several files, with a JSON index that says which holds each key."""

import errno
import json
import os
import re
from collections.abc import Callable
from typing import Any

from .container import Unreadable, damaged


def weight_map(content: bytes) -> dict[str, Any] | None:
    """Returns the file of each key, if this is an index."""
    # In any encoding of JSON. A header's length may start so too, but has more zeros after it.
    if b"{" not in content[:64] or content[4:8] == bytes(4) or re.match(rb"PK|\x80", content):
        return None
    try:
        index = json.loads(content)
    except (ValueError, RecursionError) as error:
        if b'"weight_map"' in content:
            raise damaged(f"it looks like an index of shards, but is not JSON ({error})") from None
        return None
    files = index.get("weight_map") if isinstance(index, dict) else None
    return files if isinstance(files, dict) else None


def merged(files: dict[str, Any], folder: str, load: Callable[[str], Any]) -> dict[str, Any]:
    """Returns the value of each key, in the order of the index. Each shard is loaded once."""
    for key, file in files.items():
        if not isinstance(file, str) or not re.fullmatch(r"[^/\\:\0]+", file):
            raise damaged(f"the shard of {key!r} is not the name of a file beside the index")
    paths = {file: os.path.join(folder, file) for file in files.values()}
    for path in paths.values():
        if not os.path.isfile(path):
            message = "load: a shard is missing; put it beside its index"
            raise FileNotFoundError(errno.ENOENT, message, path)
    loaded = {file: load(path) for file, path in paths.items()}
    for key, file in files.items():
        if not isinstance(loaded[file], dict) or key not in loaded[file]:
            raise Unreadable(
                f"says that {file} holds {key!r}, which it does not; take the index and the shards "
                "from the same save"
            )
    return {key: loaded[file][key] for key, file in files.items()}
