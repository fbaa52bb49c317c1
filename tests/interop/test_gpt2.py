"""examples/gpt2.py on the real weights, against transformers. Downloads about 550 MB once."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from transformers import GPT2LMHeadModel

import stepmark as sm

SOURCE = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(SOURCE / "examples"))
import gpt2  # noqa: E402

TEXT = (
    "A lazy tensor records what is asked of it, and computes nothing until a value is needed. "
    "At the end of a step the recording is cut, hashed and compiled, so that the next step with "
    "the same shape finds its program waiting, and pays only for the tracing."
)


@pytest.fixture(scope="module")
def folder():
    return gpt2.find_model(gpt2.DEFAULT_MODEL)


@pytest.fixture(scope="module")
def tokenizer(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.fixture
def reference(folder):
    return GPT2LMHeadModel.from_pretrained(folder).eval()


def test_logits_and_fifty_greedy_tokens_match_with_one_decoding_graph(folder, tokenizer, reference):
    model, prompt = gpt2.load_model(folder), tokenizer.encode(TEXT).ids
    with torch.no_grad():
        logits = reference(torch.tensor([prompt])).logits.numpy()
        expected = reference.generate(torch.tensor([prompt]), max_new_tokens=50, do_sample=False)
    error = np.abs(np.asarray(model(sm.asarray([prompt]))) - logits).max()
    print(f"worst absolute error of a logit: {error:.1e}")
    assert error < 1e-3

    steps = [(token, sm.synced_hashes()) for token in gpt2.generate(model, prompt, 50)]
    assert [token for token, _ in steps] == expected[0, len(prompt) :].tolist()
    (decoding,) = steps[1][1]
    assert all(hashes == [decoding] for _, hashes in steps[1:])


def test_fine_tuning_gives_the_losses_of_pytorch(folder, tokenizer, reference):
    text, length, rate = tokenizer.encode(TEXT).ids, 24, 5e-5
    found = list(gpt2.fine_tune(gpt2.load_model(folder), text, 4, length, rate))
    optimizer = torch.optim.AdamW(reference.parameters(), rate, fused=True)
    expected = []
    for start in (0, length, 0, length):
        window = torch.tensor(text[start : start + length + 1])
        loss = torch.nn.functional.cross_entropy(reference(window[None, :-1]).logits[0], window[1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    print(f"losses: {found}, and PyTorch's: {expected}")
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert found[2] < found[0]


def test_the_program_reads_a_folder_and_reports_bad_input(folder):
    command = [sys.executable, SOURCE / "examples/gpt2.py", "--model", folder, "--tokens=2"]
    done = subprocess.run([*command, "--prompt=One, two, three,"], capture_output=True, text=True)
    assert done.stdout == "One, two, three, four,\n"
    done = subprocess.run([*command, "--fine-tune", os.devnull], capture_output=True, text=True)
    assert (done.returncode, done.stderr[:25]) == (1, "gpt2.py: the text must be")
