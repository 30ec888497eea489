"""Reads the code blocks of the docs."""

import re

from tests.support.servers import ROOT

DOCS = ROOT / "docs"


def blocks(page, language):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
