"""Reads the Markdown pages: their headings, prose and code samples."""

import re
from dataclasses import dataclass

from support import SOURCE

REFERENCE = SOURCE / "docs/api.md"
PAGES = sorted([*SOURCE.glob("*.md"), *SOURCE.glob("docs/*.md")])

FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```\n", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
UNCHECKED = re.compile(r"<!-- Not run by the tests: .+ -->\s*\Z")


@dataclass
class Sample:
    name: str  # PAGE.HEADING, and then .2 and so on for further ones under that heading
    code: str
    output: str  # the block of `text` that follows it directly, if there is one


def anchor(heading):
    return re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-")


def prose_of(page):
    return FENCE.sub("", page.read_text())


def anchors_of(page):
    return [anchor(heading) for heading in HEADING.findall(prose_of(page))]


def samples_of(page, language):
    text = page.read_text()
    names = []
    for fence in FENCE.finditer(text):
        before = text[: fence.start()]
        if fence[2] != language or UNCHECKED.search(before):
            continue
        name = f"{page.stem.lower()}.{anchor(HEADING.findall(FENCE.sub('', before))[-1])}"
        names.append(name)
        following = FENCE.match(text, fence.end() + 1)
        yield Sample(
            name if names.count(name) == 1 else f"{name}.{names.count(name)}",
            fence[3],
            following[3] if following and following[2] == "text" else "",
        )


def samples(language):
    """All that are meant to run, by name. The reference has only declarations."""
    pages = [page for page in PAGES if page != REFERENCE]
    return {sample.name: sample for page in pages for sample in samples_of(page, language)}
