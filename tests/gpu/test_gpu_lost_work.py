"""Work that the driver drops without a word is an error, and is never committed or read."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from gpu_training_support import run_script

import replaygrad as rg


@pytest.mark.parametrize("cap", [None, "4"])
def test_dropped_work_is_noticed(cap, tmp_path):
    if sys.platform != "linux" or "llvmpipe" not in rg.gpu.info().name or not shutil.which("cc"):
        pytest.skip("the lossy driver is C code around lavapipe")
    driver, manifest = str(tmp_path / "lossy.so"), tmp_path / "lossy.json"
    source = Path(__file__).with_name("lossy_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", driver, "-ldl"], check=True)
    described = {"library_path": driver, "api_version": "1.1.0"}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": described}))
    run_script(
        """
        from lost_work_cases import CASES

        assert CASES
        for case in CASES:
            case()
        """,
        LOSSY_DRIVER=driver,
        REPLAYGRAD_BATCH_MAX=cap,
        VK_DRIVER_FILES=str(manifest),
        VK_ICD_FILENAMES=str(manifest),
    )
