"""Each layer includes only itself and those before it, and programs only the public headers."""

import re
import unittest

from support import SOURCE

LAYERS = ["base", "ir", "lower", "device_arena", "tensor"]


def includes_under(folder):
    """Pairs of a source file and a file of the project that it includes, both from the root."""
    sources = sorted((SOURCE / folder).rglob("*.[ch]"))
    assert sources, f"no sources in {folder}"
    for source in sources:
        text = source.read_text(encoding="utf-8")
        for name in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, re.MULTILINE):
            for root in (source.parent, SOURCE, SOURCE / "include"):
                if (root / name).is_file():
                    yield source.relative_to(SOURCE), (root / name).resolve().relative_to(SOURCE)
                    break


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

    def test_public_headers_include_no_private_one(self):
        self.assert_includes_only("include", [])
