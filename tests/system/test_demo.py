"""What scripts/demo runs, in full and on the real data set."""

import re
import unittest

from support import BUILD, run


class Demo(unittest.TestCase):
    def test_five_epochs_reach_87_percent_with_one_compile_and_flat_memory(self):
        output = run(BUILD / "examples/mlp").stdout
        self.assertGreaterEqual(float(re.search(r"test accuracy: (\d+\.\d\d)%", output)[1]), 87)
        self.assertIn("training compiles: 1, cache hits: 2339\n", output)
        memory = re.findall(r"([\d.]+) MiB in use", output)
        self.assertEqual(memory, [memory[0]] * 5)
