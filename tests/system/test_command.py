"""The command `stepmark`, and the formats that it writes."""

import ctypes
import ctypes.util
import re
import shutil
import struct
import unittest
from xml.etree import ElementTree

from support import BUILD, SOURCE, TestWithFolder, run

COMMAND = BUILD / "cli/stepmark"
GOLDEN = SOURCE / "tests/ir/every_op.graph"
LAYER = """stepmark graph 1
%0 = input {0} : f32[8,4] scope "batch"
%1 = input {1} : f32[4,4] scope "model/dense"
%2 = matmul %0 %1 : f32[8,4] scope "model/dense"
%3 = tanh %2 : f32[8,4] scope "model-b"
%4 = reduce_sum %3 {1} : f32[1,4] scope "model"
outputs %4
"""
SVG = "{http://www.w3.org/2000/svg}"


class Hash(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


def stepmark(*words, **options):
    return run(COMMAND, *words, **options)


class Command(TestWithFolder):
    def test_hash_and_show_give_back_what_is_stored(self):
        text = GOLDEN.read_text(encoding="utf-8")
        self.assertIn("\nhash " + stepmark("hash", GOLDEN).stdout, text)
        self.assertEqual(stepmark("show", "-", input=text).stdout, text)

    @unittest.skipUnless(ctypes.util.find_library("xxhash"), "needs the shared xxHash library")
    def test_the_hash_is_that_of_the_documented_encoding(self):
        encoding = struct.pack("<6I", 5, 4, 13, 1, 2, 0)
        for op, attributes, operands in (64, 1, 0), (64, 1, 0), (84, 0, 2), (15, 0, 1), (77, 1, 1):
            encoding += struct.pack("<4BI", op, 12, 2, attributes, operands)
        encoding += struct.pack("<13q", 8, 4, 0, 4, 4, 1, 8, 4, 8, 4, 1, 4, 1)
        encoding += struct.pack("<5I", 0, 1, 2, 3, 4)
        xxh3 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_128bits
        xxh3.restype = Hash
        expected = xxh3(encoding, ctypes.c_size_t(len(encoding)))
        self.assertEqual(
            stepmark("hash", "-", input=LAYER).stdout, f"{expected.high:016x}{expected.low:016x}\n"
        )

    def test_diff_ends_as_diff_does(self):
        path = self.folder / "layer.graph"
        path.write_text(LAYER)
        self.assertEqual(stepmark("diff", path, "-", input=LAYER).stdout, "")
        changed = stepmark("diff", path, "-", input=LAYER.replace("[8,", "[6,"), status=1)
        self.assertEqual(changed.stdout, "input 0 (batch) was f32[8,4], now f32[6,4]\n")
        stepmark("diff", path, self.folder / "missing", status=2)

    def test_a_mistake_is_named_and_ends_with_2(self):
        huge = self.folder / "huge"
        with huge.open("wb") as file:
            file.truncate(2**31)
        for words, message in [
            ([], "usage:"),
            (["draw", GOLDEN], "no command 'draw'"),
            (["hash"], "takes 1 file, and got 0"),
            (["hash", "--bogus", GOLDEN], "bogus"),
            (["hash", "--by-kernel", GOLDEN], "goes with dot"),
            (["hash", self.folder], "Is a directory"),
            (["hash", huge], "over the limit"),
            (["hash", "/dev/zero"], "line 1, column 1: got the byte 0x00"),
            (["hash", "-"], "standard input: line 5, column 6: got 'tan'"),
            (["diff", "-", "-"], "only one"),
            (["stablehlo", GOLDEN], "golden.first"),
            (["dot", "--by-kernel", "--device=abacus", GOLDEN], "abacus"),
        ]:
            with self.subTest(words):
                result = stepmark(*words, input=LAYER.replace("tanh", "tan"), status=2)
                self.assertIn(message, result.stderr)
                self.assertEqual(result.stdout, "")

    def test_a_failed_write_is_an_error(self):
        result = run("sh", "-c", '"$0" show "$1" >/dev/full', COMMAND, GOLDEN, status=2)
        self.assertIn("standard output", result.stderr)

    def test_help_lists_every_command(self):
        listed = re.findall(r"^  ([a-z]+) ", stepmark("--help").stdout, re.MULTILINE)
        self.assertEqual(listed, ["hash", "show", "dot", "stablehlo", "diff", "devices"])

    def test_devices_lists_the_built_in_ones(self):
        listing = stepmark("devices").stdout
        self.assertRegex(listing, r"(?m)^cpu:0 +the host's processor")
        self.assertRegex(listing, r"(?m)^ref:0 +\w")

    def test_stablehlo_takes_the_arguments_and_gives_the_outputs(self):
        self.assertIn(
            "@main(%0: tensor<8x4xf32>, %1: tensor<4x4xf32>) -> (tensor<1x4xf32>)",
            stepmark("stablehlo", "-", input=LAYER).stdout,
        )

    def boxes(self, *options):
        """For each node of LAYER's drawing, the labels of the boxes around it."""
        around, found = [], {}
        for line in stepmark("dot", *options, "-", input=LAYER).stdout.splitlines():
            if match := re.search(r'labeljust=l, label="(.*)"', line):
                around.append(match[1])
            elif line == "  }":
                around.pop()
            elif match := re.match(r"  n(\d+) \[", line):
                found[int(match[1])] = list(around)
        return [found[node] for node in range(5)]

    def test_dot_nests_a_box_for_each_scope(self):
        dense = ["model", "dense"]
        self.assertEqual(self.boxes(), [["batch"], dense, dense, ["model-b"], ["model"]])

    def test_dot_has_a_box_for_each_kernel(self):
        boxes = self.boxes("--by-kernel")
        self.assertEqual([len(around) for around in boxes], [0, 0, 1, 1, 1])
        self.assertIn("matmul", boxes[2][0])

    @unittest.skipUnless(shutil.which("dot"), "needs Graphviz")
    def test_names_stay_text_in_a_drawing(self):
        name = rb"<b>\"];} \\N &lt; {a|b}\n\u0001\uffff" + b"\xff\\\\"
        text = LAYER.encode().replace(b"batch", name).replace(b"model-b", b"x/" * 40000)
        (self.folder / "names").write_bytes(text)
        for options in [], ["--by-kernel"]:
            drawing = stepmark("dot", *options, self.folder / "names").stdout
            svg = ElementTree.fromstring(run("dot", "-Tsvg", input=drawing).stdout)
            labels = [label.text for label in svg.iter(SVG + "text")]
            self.assertIn('<b>"];} \\N &lt; {a|b}\u240a\u2401\ufffd\ufffd\\', labels)
