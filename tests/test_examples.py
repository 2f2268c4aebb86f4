"""The examples, run as a user runs them, reach their accuracy and explain bad input."""

import gzip
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def run(script: str, *options: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, str(EXAMPLES / script), *map(str, options)]
    # On the poorest console, which raises for anything but ASCII.
    console = {**os.environ, "PYTHONIOENCODING": "ascii"}
    return subprocess.run(command, capture_output=True, text=True, check=False, env=console)


def output_of(script: str, *options: object) -> str:
    finished = run(script, *options)
    # Nothing on stderr: no warning, and no progress bar without a terminal.
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout


def escaped(text: object) -> str:
    return str(text).encode("ascii", "backslashreplace").decode()


def number_after(label: str, output: str) -> float:
    match = re.search(rf"{re.escape(label)} (-?[\d.]+)", output)
    assert match, f"no {label!r} in:\n{output}"
    return float(match[1])


def confusion_matrix(output: str) -> np.ndarray:
    rows = output.partition("confusion matrix")[2].partition("\n\n")[0].splitlines()[2:]
    return np.array([[int(cell) for cell in row.split()[1:]] for row in rows])


def write_idx(path: Path, array: np.ndarray) -> None:
    header = struct.pack(f">HBB{array.ndim}I", 0, 0x08, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


@pytest.fixture
def idx_folder(tmp_path: Path) -> Path:
    """Ten classes, each a bright band at a height of its own."""
    folder = tmp_path / "données"
    folder.mkdir()
    for split, count in (("train", 330), ("t10k", 30)):
        labels = np.arange(count) % 10
        images = np.random.default_rng(count).integers(32, size=(count, 28, 28))
        images[np.arange(28) // 3 == labels[:, np.newaxis]] = 255
        write_idx(folder / f"{split}-images-idx3-ubyte.gz", images)
        write_idx(folder / f"{split}-labels-idx1-ubyte.gz", labels)
    return folder


def test_cnn_classifies_line_images():
    output = output_of("cnn.py")
    accuracy = number_after("test accuracy:", output)
    assert accuracy >= 99
    counts = confusion_matrix(output)
    assert counts.sum(axis=1).tolist() == [50] * 4
    assert accuracy == pytest.approx(100 * counts.trace() / counts.sum())
    assert "step time:" in output
    assert number_after("temporaries share", output) < number_after("buffer reuse:", output)
    # A full batch and the last, shorter one; the learning rate changes on every step.
    assert number_after("traces:", output) == 2


def test_cnn_learns_from_a_folder_of_idx_files(idx_folder):
    output = output_of("cnn.py", "--data", idx_folder, "--epochs", 4)
    assert "donn\\xe9es: 330 to train on" in output
    np.testing.assert_array_equal(confusion_matrix(output), 3 * np.eye(10))


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.slow
def test_cnn_classifies_fashion_mnist_within_five_epochs():
    output = output_of("cnn.py", "--data", FASHION_MNIST, "--epochs", 5)
    assert number_after("test accuracy:", output) >= 90


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("t10k-labels-idx1-ubyte", Path.unlink, "missing"),
        ("train-images-idx3-ubyte", lambda p: p.write_bytes(p.read_bytes()[:999]), "truncated"),
        ("t10k-images-idx3-ubyte", lambda p: p.write_text("Not found"), "bad magic"),
        ("train-labels-idx1-ubyte", lambda p: write_idx(p, np.zeros(7)), "count mismatch"),
    ],
)
def test_cnn_names_a_damaged_file_in_one_line(idx_folder, name, damage, cause):
    damage(idx_folder / f"{name}.gz")
    finished = run("cnn.py", "--data", idx_folder)
    assert (finished.returncode, finished.stdout) == (1, "")
    (line,) = finished.stderr.splitlines()
    assert line.startswith(f"error: {escaped(idx_folder / name)}")
    assert f": {cause}" in line


def test_regression_explains_the_variance():
    output = output_of("regression.py")
    assert number_after("test R^2:", output) >= 0.99
    assert re.search(r"eager.*first.*replayed.*\n( +[\d,.]+){3}\n", output)


def test_mnist_mlp_classifies_line_images_and_counts_its_parameters():
    output = output_of("mnist_mlp.py")
    assert number_after("test accuracy:", output) >= 97
    assert f"{(28 * 28 + 1) * 128 + (128 + 1) * 4:,}" in output


def test_resnet_classifies_line_images():
    output = output_of("resnet.py", "--epochs", 3)
    assert number_after("test accuracy:", output) >= 99
    assert number_after("traces:", output) == 2


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_resnet_learns_from_a_part_of_fashion_mnist(tmp_path):
    for path in FASHION_MNIST.glob("*-ubyte.gz"):
        header, shape = (16, (-1, 28, 28)) if "images" in path.name else (8, (-1,))
        whole = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)
        write_idx(tmp_path / path.name, whole.reshape(shape)[:3200])
    output = output_of("resnet.py", "--data", tmp_path, "--epochs", 3)
    assert number_after("test accuracy:", output) >= 65


def test_transformer_learns_the_generated_sentences():
    output = output_of("transformer.py", "--epochs", 2)
    # The choice of words leaves 0.24; far less would mean that the model sees what comes next.
    assert 0.22 < number_after("test loss:", output) < 0.4
    assert len(re.findall(r"^(The|One) (old|quiet|hungry|small|clever|brown) ", output, re.M)) >= 4


# Its length is odd, so the windows of 64 start at each of its characters.
VERSE = "в кафе\tшумела вода\n"  # noqa: RUF001


def test_transformer_learns_the_alphabet_of_a_file_however_it_was_saved(tmp_path):
    def learned_from(content):
        (tmp_path / "text").write_bytes(content)
        output = output_of("transformer.py", "--text", tmp_path / "text", "--epochs", 30)
        return output.partition("step time")[0]

    output = learned_from(VERSE.encode() * 300)
    assert output.count(escaped(VERSE)) >= 10
    assert learned_from((VERSE.replace("\n", "\r\n") * 300).encode("utf-8-sig")) == output


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        (b"brief", "too short"),
        ((VERSE * 99).encode("utf-16"), "not UTF-8: it has the byte 0xff; if it is in UTF-16"),
        ((VERSE * 99).encode("cp1251"), "not UTF-8"),
        ((VERSE * 99).encode("utf-16-le"), "not plain text"),
    ],
    ids=["absent", "short", "utf-16", "cp1251", "utf-16 with no mark"],
)
def test_transformer_names_a_useless_file_in_one_line(tmp_path, content, cause):
    if content:
        (tmp_path / "text").write_bytes(content)
    finished = run("transformer.py", "--text", tmp_path / "text")
    assert finished.returncode == 1
    (line,) = finished.stderr.splitlines()
    assert line.startswith(f"error: {tmp_path / 'text'}: {cause}")


def test_pinn_approaches_the_exact_solution():
    output = output_of("pinn.py", "--steps", 1000)
    assert number_after("exact solution:", output) < 2
    assert number_after("traces:", output) == 1


def test_cartpole_is_solved():
    assert number_after("100 new episodes:", output_of("cartpole.py")) >= 475


def test_a_resumed_run_repeats_the_unbroken_one():
    output = output_of("resume.py")
    losses = re.findall(r"loss ([\d.]+)", output)
    assert losses[:6] == losses[6:]
    assert float(losses[5]) < float(losses[0]) / 2
    assert "the same bits" in output


@pytest.mark.parametrize(("option", "value"), [("--epochs", 0), ("--seed", -1)])
def test_an_option_out_of_range_is_named(option, value):
    finished = run("regression.py", option, value)
    assert finished.returncode == 2
    assert f"argument {option}: expected" in finished.stderr


def test_the_cnn_profile_has_times_phases_and_reuse_and_writes_a_timeline(tmp_path):
    output = output_of("profile_cnn.py", "--trace", tmp_path / "step.json")
    for words in ("first step", "replayed step", "forward only", "optimizer", "conv2d+bias+relu"):
        assert words in output
    temporaries, places = map(int, re.findall(r"(\d+) temporaries share (\d+)", output)[0])
    assert 0 < places < temporaries
    assert "conv2d_backward_weights" in (tmp_path / "step.json").read_text()


def test_the_regression_profile_sets_eager_beside_compiled():
    rows = [re.split(r"\s{2,}", line) for line in output_of("profile_regression.py").splitlines()]
    cells = {title: rest for title, *rest in rows}
    assert cells["clear gradients"][1:] == ["0.00", "0.00"]
    assert cells["2.weight"][:2] == ["(32, 64)", f"{32 * 64 * 8:,}"]
    eager, compiled = map(float, cells["buffers from the pool"])
    assert compiled <= 1 < eager


def test_the_ensemble_trains_each_network_at_its_own_rate_in_one_plan():
    output = output_of("ensemble.py")
    errors = [float(line.split()[1]) for line in output.splitlines()[1:33]]
    assert number_after("best error:", output) == min(errors) < 0.01
    assert min(errors[0], errors[-1]) > 5 * min(errors)
    assert number_after("traces:", output) == 1


def test_per_sample_gradients_show_the_wrong_labels():
    output = output_of("per_sample.py")
    assert number_after("largest gradients:", output) >= 18
    assert number_after("traces:", output) == 1
