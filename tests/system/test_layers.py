"""Each layer includes only itself and those before it, no modules include each other in a circle,
and programs include only the public headers."""

import re
import tempfile
import unittest
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from support import SOURCE

LAYERS = ["base", "ir", "lower", "device_arena", "tensor"]

# The sub-folders of a layer, in order. "." is the files directly in it. Folders in one entry may
# not include each other.
ROOMS = {
    "lower": ["math", "graph", "backend", "plan", "compiler", "cpu ref vulkan", "."],
    "lower/compiler": ["simplify fusion commands", "check", "."],
    "lower/vulkan": ["spirv", "kernels", "runtime", "."],
    "device_arena": ["runtime", "trace", ".", "api"],
}

# All that tensor/ may see of device_arena/: the op call, and two headers that declare no state.
OPEN_TO_OPS = {
    "device_arena/api/call.h",
    "device_arena/api/call_state.h",
    "device_arena/api/history.h",
    "device_arena/api/random.h",
    "device_arena/api/transfer.h",
    "device_arena/runtime/profile/chrome.h",
    "device_arena/runtime/stream.h",
}


def includes_under(folder, root=SOURCE):
    """Pairs of a source file and a file of the project that it includes, both from the root."""
    sources = sorted((root / folder).rglob("*.[ch]"))
    assert sources, f"no sources in {folder}"
    for source in sources:
        text = source.read_text(encoding="utf-8")
        for name in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, re.MULTILINE):
            for start in (source.parent, root, root / "include"):
                if (start / name).is_file():
                    yield source.relative_to(root), (start / name).resolve().relative_to(root)
                    break


def room_of(path, folder):
    """The sub-folder of `folder` that a file is in, or "." if it is directly in it."""
    parts = path.relative_to(folder).parts
    return parts[0] if len(parts) > 1 else "."


def includes_out_of_order(folder, order, root=SOURCE):
    ranks = {room: rank for rank, rooms in enumerate(order) for room in rooms.split()}
    strays = []
    for source, header in includes_under(folder, root):
        own = room_of(source, folder)
        assert own in ranks, f"{folder}/{own} has no place in the order"
        other = room_of(header, folder) if header.is_relative_to(folder) else own
        if other != own and ranks[other] >= ranks[own]:
            strays.append(f"{source} includes {header}")
    return strays


def find_cycle(folders, root=SOURCE):
    """Modules that include each other in a circle, or none. A module is x.c with x.h."""
    modules = TopologicalSorter()
    for folder in folders:
        for source, header in includes_under(folder, root):
            if source.with_suffix("") != header.with_suffix(""):
                modules.add(str(source.with_suffix("")), str(header.with_suffix("")))
    try:
        modules.prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def headers_reached_from(folder):
    """Every header that the files of a folder include, directly or through other headers."""
    direct = {}
    for layer in LAYERS:
        for source, header in includes_under(layer):
            direct.setdefault(source, []).append(header)
    reached, waiting = set(), [source for source in direct if source.is_relative_to(folder)]
    while waiting:
        new = set(direct.get(waiting.pop(), [])) - reached
        reached |= new
        waiting += new
    return {str(header) for header in reached}


class Layers(unittest.TestCase):
    def assert_includes_only(self, folder, allowed):
        strays = [
            f"{source} includes {header}"
            for source, header in includes_under(folder)
            if header.parts[0] not in ["include", *allowed]
        ]
        self.assertEqual(strays, [])

    def test_a_layer_includes_no_later_one(self):
        for index, layer in enumerate(LAYERS):
            with self.subTest(layer):
                self.assert_includes_only(layer, LAYERS[: index + 1])

    def test_a_sub_folder_includes_no_later_one(self):
        for folder, order in ROOMS.items():
            with self.subTest(folder):
                self.assertEqual(includes_out_of_order(folder, order), [])

    def test_the_runtime_knows_no_traced_nodes(self):
        reached = headers_reached_from("device_arena/runtime")
        self.assertIn("ir/graph.h", reached)
        self.assertEqual(reached & {"ir/node.h", "ir/build.h"}, set())

    def test_the_ops_reach_a_device_only_through_the_op_call(self):
        reached = {name for name in headers_reached_from("tensor") if "device_arena/" in name}
        self.assertIn("device_arena/api/call.h", reached)
        self.assertEqual(reached - OPEN_TO_OPS, set())
        for name in OPEN_TO_OPS:
            self.assertNotRegex((SOURCE / name).read_text(encoding="utf-8"), r"struct sm_device\b")

    def test_no_modules_include_each_other_in_a_circle(self):
        self.assertEqual(find_cycle(LAYERS), [])

    def test_a_circle_and_an_include_out_of_order_are_found(self):
        # The headers alone make no circle: it is closed by a source file.
        files = {
            "top/low/a.h": "",
            "top/low/a.c": '#include "top/low/a.h"\n#include "top/c.h"',
            "top/high/b.h": '#include "top/low/a.h"',
            "top/c.h": '#include "top/high/b.h"',
        }
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder).resolve()
            for name, text in files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(text, encoding="utf-8")
            self.assertEqual(set(find_cycle(["top"], root)), {"top/low/a", "top/high/b", "top/c"})
            strays = includes_out_of_order("top", ["low", "high", "."], root)
            self.assertEqual(strays, ["top/low/a.c includes top/c.h"])
            self.assertEqual(len(includes_out_of_order("top", ["low high", "."], root)), 2)
            (root / "top/low/a.c").unlink()
            self.assertEqual(find_cycle(["top"], root), [])

    def test_public_headers_include_no_private_one(self):
        self.assert_includes_only("include", [])
