"""The runbook that alerts link to. `runbook.md` is a link to the one in the docs, and a copy of it in a wheel."""

import functools
import itertools
import re
from importlib.resources import files

_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Runbook · streamdrift</title>
<meta name="viewport" content="width=device-width,initial-scale=1"><link rel="icon" href="data:,">
<style>
:root {{ color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif; }}
body {{ max-width: 48rem; margin: 1rem auto 80vh; padding: 0 1rem; overflow-wrap: break-word; }}
h2 {{ margin: 2.5rem 0 0; padding: .4rem .5rem; border-bottom: 1px solid #8886; font-size: 1.2rem; }}
h2:target {{ background: #f0b35455; }}
ol {{ padding-left: 1.4rem; }}
code {{ display: inline-block; max-width: 100%; font-size: .9em; }}
pre {{ padding: .6rem; background: #8882; overflow-x: auto; }}
table {{ display: block; margin: .6rem 0; border-collapse: collapse; overflow-x: auto; }}
th, td {{ padding: .3rem .5rem; border-bottom: 1px solid #8886; text-align: left; vertical-align: top; }}
</style>
<p><a href="./">Status page</a></p>
{body}</html>"""


@functools.cache
def page() -> str:
    """Each heading has the anchor that it has in the docs."""
    from markdown_it import MarkdownIt

    source = files(__package__).joinpath("runbook.md").read_text("utf-8")
    # The other pages of the docs are not served, so a link to one becomes its name.
    source = re.sub(r"\[([^\]]+)\]\(([\w/-]+\.md)[^)]*\)", r"\1 (`docs/\2`)", source)
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens = markdown.parse(source)
    for token, heading in itertools.pairwise(tokens):
        if token.type == "heading_open":
            token.attrSet("id", heading.content.lower().replace(" ", "-"))
    return _PAGE.format(body=markdown.renderer.render(tokens, markdown.options, {}))
