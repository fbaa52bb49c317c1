"""The public headers keep the ABI of the baseline, and the check tells breaks from additions."""

import unittest

import abi
from headers import FOLDERS, Header, headers_in
from support import BASELINES

BASELINE = (BASELINES / "stepmark.abi").read_text()

# Each is a header, and a text in it with its replacement.
ADDITIONS = [
    ("core.h", "SM_API void sm_text_free", "SM_API int sm_new(void);\nSM_API void sm_text_free"),
    ("core.h", "SM_F64 = 13", "SM_F64 = 13, SM_NEW = 99"),
    ("optimizer.h", "} sm_adamw_options", "double added; } sm_adamw_options"),
    ("backend.h", "} sm_backend;", "void (*added)(void); } sm_backend;"),
]
# The same, under a word that the report must have.
BREAKS = {
    "sm_erf": ("ops/elementwise.h", "SM_API sm_tensor sm_erf(sm_tensor x);", ""),
    "sm_dropout": ("nn.h", "double probability", "float probability"),
    "SM_F64": ("core.h", "SM_F64 = 13", "SM_F64 = 99"),
    "sm_random_state": ("random.h", "seed, counter;", "seed, counter, added;"),
    "local_size": ("profile.h", "global_size[3], local_size[3]", "local_size[3], global_size[3]"),
    "in_padding": ("optimizer.h", "bool nesterov;", "bool nesterov, in_padding;"),
    "bucket_bytes": ("mpi.h", "size_t bucket_bytes;", "double added; size_t bucket_bytes;"),
}


def breaks_after(edits):
    texts = {header.name: header.text for header in headers_in(*FOLDERS)}
    for name, old, new in edits:
        assert old in texts[f"stepmark/{name}"], old
        texts[f"stepmark/{name}"] = texts[f"stepmark/{name}"].replace(old, new)
    return abi.breaks(BASELINE, abi.describe([Header(*item) for item in texts.items()]))


class Abi(unittest.TestCase):
    def test_the_headers_keep_the_baseline(self):
        self.assertFalse(breaks_after([]))

    def test_additions_pass(self):
        self.assertFalse(breaks_after(ADDITIONS))

    def test_each_kind_of_break_is_reported_even_beside_additions(self):
        for name, edit in BREAKS.items():
            with self.subTest(name):
                self.assertIn(name, breaks_after([*ADDITIONS, edit]))
