"""Turns a page's `math` blocks into MathML as the site is built, so that they need no script and no other host."""

import re

from latex2mathml.converter import convert

_BLOCK = re.compile(r"^```math\n(.*?)^```", re.MULTILINE | re.DOTALL)


def on_page_markdown(markdown: str, **_: object) -> str:
    return _BLOCK.sub(lambda block: f'<div class="equation">{convert(block[1], display="block")}</div>', markdown)
