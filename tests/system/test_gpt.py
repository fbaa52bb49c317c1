"""The GPT example, at a size that trains in a moment."""

import json
import re

from support import BUILD, SOURCE, TestWithFolder, run

GPT = BUILD / "examples/gpt"
SMALL = ["--layers=1", "--width=32", "--context=16", "--batch=4"]
# What follows a space depends on what came before it, so reciting this takes attention.
VERSE = "één 二 three 🙂 vier\n"


def sample_of(result):
    return re.search(r"---- sample ----\n(.*)\n-{16}\n", result.stdout, re.DOTALL)[1]


def tensors_in(path):
    """The bytes of each tensor in a safetensors file."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    entries = json.loads(content[8:start])
    del entries["__metadata__"]
    return {name: content[start:][slice(*entry["data_offsets"])] for name, entry in entries.items()}


class Gpt(TestWithFolder):
    def setUp(self):
        super().setUp()
        self.text = self.folder / "text.txt"
        self.text.write_text(VERSE * 20, encoding="utf-8")
        self.checkpoint = self.folder / "run.safetensors"

    def gpt(self, *options, status=0):
        return run(GPT, "--text", self.text, *SMALL, "--sample=20", *options, status=status)

    def test_it_recites_its_text_past_the_context_with_one_graph_for_each_job(self):
        result = self.gpt("--steps=200", "--sample=60", "--temperature=0.01", "--prompt=één")
        self.assertEqual(sample_of(result), (VERSE * 4)[:63])
        for job in ("training", "sampling"):
            self.assertRegex(result.stdout, rf"{job} graph: [0-9a-f]{{32}} in all \d+ steps")
            self.assertIn(f"{job} compiles: 1,", result.stdout)

    def test_a_resumed_run_continues_bit_for_bit(self):
        straight = self.folder / "straight.safetensors"
        expected = self.gpt("--steps=12", "--checkpoint", straight)
        self.gpt("--steps=5", "--checkpoint", self.checkpoint)
        self.assertNotEqual(self.checkpoint.read_bytes(), straight.read_bytes())

        resumed = self.gpt("--steps=12", "--checkpoint", self.checkpoint)
        self.assertIn("resuming from step 5\n", resumed.stdout)
        self.assertIn("in all 7 steps", resumed.stdout)
        self.assertEqual(self.checkpoint.read_bytes(), straight.read_bytes())
        self.assertEqual(sample_of(resumed), sample_of(expected))

    def test_a_stored_checkpoint_with_positional_keys_resumes_exactly(self):
        stored = SOURCE / "tests/checkpoints"
        self.text.write_text("abcabd")
        self.checkpoint.write_bytes((stored / "gpt-3.safetensors").read_bytes())
        tiny = ["--device=ref", "--width=4", "--context=4", "--batch=2", "--sample=0"]
        self.gpt(*tiny, "--steps=6", "--checkpoint", self.checkpoint)
        found, expected = tensors_in(self.checkpoint), tensors_in(stored / "gpt-6.safetensors")
        self.assertIn("tokens.weight.exp_avg", found)
        parameters = [name for name in expected if name[0].isalpha() and name != "step"]
        self.assertIn("tokens.weight", parameters)
        for name in parameters:
            self.assertEqual(found[name], expected[name], name)

    def test_a_file_that_is_not_this_runs_checkpoint_is_refused_and_kept(self):
        self.gpt("--steps=1", "--checkpoint", self.checkpoint)
        saved = self.checkpoint.read_bytes()
        cases = [
            (saved, ["--width=16"], "from another run"),
            (saved[:-10], [], self.checkpoint.name),
            (b"some notes", [], self.checkpoint.name),
            (saved.replace(b"tokens.weight", b"tokens.height"), [], '"tokens.weight" is missing'),
            (saved.replace(b"random_seed", b"random_weed"), [], "not a checkpoint"),
        ]
        for content, options, cause in cases:
            with self.subTest(cause):
                self.checkpoint.write_bytes(content)
                result = self.gpt("--steps=2", "--checkpoint", self.checkpoint, *options, status=1)
                self.assertIn(cause, result.stderr)
                self.assertEqual(self.checkpoint.read_bytes(), content)

    def test_a_checkpoint_that_cannot_be_written_fails_before_training(self):
        result = self.gpt("--checkpoint", self.folder / "absent/run", status=1)
        self.assertIn("absent/run", result.stderr)
        self.assertNotIn("loss", result.stdout)

    def test_byte_order_marks_and_line_ends_change_nothing(self):
        expected = sample_of(self.gpt("--steps=2"))
        for encoding, line_end in [("utf-8-sig", "\r\n"), ("utf-8", "\r"), ("utf-16", "\r\n")]:
            with self.subTest(encoding):
                self.text.write_bytes((VERSE * 20).replace("\n", line_end).encode(encoding))
                self.assertEqual(sample_of(self.gpt("--steps=2")), expected)

    def test_one_character_is_enough(self):
        self.text.write_text("ß", encoding="utf-8")
        self.assertEqual(sample_of(self.gpt("--steps=2")), "ß" * 21)

    def test_what_is_not_text_is_refused_with_the_place(self):
        cases = [
            (b"", "holds no text"),
            (b"\xef\xbb\xbf", "holds no text"),
            (b"one\r\ncaf\xe9 noir", "line 2 has the byte 0xE9, at offset 8"),
            (b"cut \xe4\xba", "line 1 has the byte 0xE4"),
            (b"surrogate \xed\xa0\x80", "0xED"),
            (b"overlong \xc0\xaf", "0xC0"),
            (b"past Unicode \xf4\x90\x80\x80", "0xF4"),
            (b"a\0b\0", "line 1 holds a zero byte"),
        ]
        for content, cause in cases:
            with self.subTest(content):
                self.text.write_bytes(content)
                self.assertRegex(self.gpt(status=1).stderr, f"text.txt.*{cause}")

    def test_bad_options_are_named(self):
        self.assertIn("--text FILE is required", run(GPT, status=2).stderr)
        self.assertIn("No such file", self.gpt("--text", self.folder / "absent", status=1).stderr)
        self.assertIn("Is a directory", self.gpt("--text", self.folder, status=1).stderr)
        self.assertIn("U+005A", self.gpt("--prompt=Z", status=1).stderr)
        self.assertIn("multiple of 4", self.gpt("--width=30", status=1).stderr)
        self.assertIn("--temperature", self.gpt("--temperature=0", status=2).stderr)
