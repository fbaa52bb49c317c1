"""The Fashion-MNIST examples, on a small data set that the tests draw themselves."""

import gzip
import random
import re
import struct

from support import BUILD, TestWithFolder, run

MLP, CNN = BUILD / "examples/mlp", BUILD / "examples/cnn"
IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


def idx(shape, elements):
    return struct.pack(f">{1 + len(shape)}I", 0x800 + len(shape), *shape) + bytes(elements)


def draw_part(count, generator):
    """Noise, with a bright band whose height gives the class."""
    labels = [index % 10 for index in range(count)]
    pixels = bytearray()
    for label in labels:
        image = bytearray(value // 4 for value in generator.randbytes(784))
        image[56 * label + 112 : 56 * label + 168] = b"\xff" * 56
        pixels += image
    return idx((count, 28, 28), pixels), idx((count,), labels)


class Classifiers(TestWithFolder):
    def setUp(self):
        super().setUp()
        generator = random.Random(0)
        for part, count in (("train", 100), ("t10k", 20)):
            images, labels = draw_part(count, generator)
            self.write(f"{part}-images-idx3-ubyte.gz", images)
            self.write(f"{part}-labels-idx1-ubyte.gz", labels)

    def write(self, name, content):
        (self.folder / name).write_bytes(gzip.compress(content))

    def train(self, program, *options, status=0):
        return run(program, "--data", self.folder, "--batch=16", *options, status=status)

    def assert_learns(self, program):
        result = self.train(program, "--epochs=4")
        self.assertIn("test accuracy: 100.00%\n", result.stdout)
        self.assertRegex(result.stdout, r"training graph: [0-9a-f]{32} in all 24 steps")
        self.assertIn("training compiles: 1, cache hits: 23\n", result.stdout)
        self.assertEqual(result.stderr, "", "a progress bar, though this is no terminal")

    def test_the_mlp_learns_with_one_compile(self):
        self.assert_learns(MLP)

    def test_the_cnn_learns_with_one_compile(self):
        self.assert_learns(CNN)

    def assert_trains_as_cpu_does(self, device):
        outputs = [self.train(MLP, "--epochs=1", "--device", d).stdout for d in ("cpu", device)]
        losses = [float(re.search(r"loss ([\d.]+)", output)[1]) for output in outputs]
        self.assertAlmostEqual(*losses, delta=1e-3)
        self.assertEqual(*(re.search(r"graph: (\w+)", output)[1] for output in outputs))

    def test_ref_gives_the_loss_and_the_hash_of_cpu(self):
        self.assert_trains_as_cpu_does("ref")

    def test_vulkan_gives_the_loss_and_the_hash_of_cpu(self):
        if "vulkan:0" not in run(BUILD / "cli/stepmark", "devices").stdout:
            self.skipTest("no Vulkan device, which the suite of that name reports")
        self.assert_trains_as_cpu_does("vulkan")

    def test_unpacked_files_are_read_too(self):
        for packed in list(self.folder.iterdir()):
            packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
            packed.unlink()
        self.assert_learns(MLP)

    def test_a_missing_file_is_named(self):
        (self.folder / LABELS).unlink()
        self.assertIn(f"{LABELS}: No such file", self.train(MLP, status=1).stderr)

    def test_a_damaged_file_is_named_with_the_cause(self):
        images = gzip.decompress((self.folder / IMAGES).read_bytes())
        packed = gzip.compress(images)
        cases = [
            (IMAGES, b"", "cut short"),
            (IMAGES, b"<html>Not found</html>", "not an IDX file of images"),
            (IMAGES, images[:-1], "cut short"),
            (IMAGES, images + b"\0", "longer than its header"),
            (IMAGES, packed[:1000], "unexpected end of file"),
            (IMAGES, packed[:-8] + bytes(8), "incorrect data check"),
            (IMAGES, idx((2**32 - 1, 28, 28), []), "the limit is"),
            (IMAGES, idx((1, 32, 32), [0] * 1024), "not 28x28"),
            (IMAGES, idx((0, 28, 28), []), "holds 0 images"),
            (LABELS, images, "not an IDX file of labels"),
            (LABELS, idx((99,), [0] * 99), "99 labels for 100 images"),
            (LABELS, idx((100,), [10] * 100), "the label 10"),
        ]
        for name, content, cause in cases:
            with self.subTest(cause):
                whole = (self.folder / name).read_bytes()
                (self.folder / name).write_bytes(content)
                result = self.train(MLP, status=1)
                (self.folder / name).write_bytes(whole)
                self.assertRegex(result.stderr, f"{name}.*{cause}")

    def test_a_bad_option_is_named(self):
        for option in ("--epochs=0", "--epochs=2x", "--rate=nan", "--seed=-1", "--colour", "extra"):
            with self.subTest(option):
                self.assertIn(option.split("=")[0], self.train(MLP, option, status=2).stderr)

    def test_an_unknown_device_is_named(self):
        self.assertIn("abacus", self.train(MLP, "--device=abacus", status=1).stderr)

    def test_help_lists_the_options(self):
        for program in (MLP, CNN):
            self.assertIn("--device NAME", run(program, "--help").stdout)
