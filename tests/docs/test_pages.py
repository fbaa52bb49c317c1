"""The pages lead only to what exists, and the API reference is that of the headers."""

import re
import unittest

from headers import FOLDERS, headers_in
from manual import PAGES, REFERENCE, anchors_of, prose_of
from reference import reference
from support import SOURCE

LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")


class Pages(unittest.TestCase):
    def test_the_reference_is_current(self):
        self.assertTrue(REFERENCE.read_text() == reference(), "run scripts/renew reference")

    def test_the_reference_has_every_function(self):
        names = {name for header in headers_in(*FOLDERS) for name in header.functions()}
        self.assertGreater(len(names), 200)
        self.assertEqual(names - set(re.findall(r"(\w+)\(", REFERENCE.read_text())), set())

    def test_links_lead_to_files_and_headings(self):
        for page in PAGES:
            for path, anchor in LINK.findall(prose_of(page)):
                with self.subTest(f"{page.name}: {path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors_of(target))

    def test_the_readme_lists_every_page(self):
        linked = {SOURCE / path for path, _ in LINK.findall(prose_of(SOURCE / "README.md"))}
        self.assertEqual(set(PAGES) - linked, {SOURCE / "README.md"})

    def test_the_public_names_that_pages_mention_exist(self):
        declared = set(re.findall(r"\w+", "".join(header.text for header in headers_in(*FOLDERS))))
        for page in set(PAGES) - {SOURCE / "CHANGELOG.md"}:  # which names what has been removed
            with self.subTest(page.name):
                mentioned = re.findall(r"\b(?:sm|SM)_\w*[^\W_]\b", prose_of(page))
                self.assertEqual(set(mentioned) - declared, set())

    def test_the_paths_that_pages_mention_exist(self):
        ours = re.compile("(?!build|subprojects)")
        folders = {path.name for path in SOURCE.iterdir() if ours.match(path.name)}
        for page in PAGES:
            for path, folder in re.findall(r"`(([\w.]+)/[\w./-]*)[` ]", prose_of(page)):
                with self.subTest(f"{page.name}: {path}"):
                    self.assertTrue(folder not in folders or (SOURCE / path).exists())
