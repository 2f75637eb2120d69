import re

from tests.docs.pages import PAGES, prose, read
from tests.processes import ROOT


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = (ROOT / page).parent / path if path else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page, path, anchor))
    assert broken == []


def test_readme_links_to_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in read("README.md")] == []
