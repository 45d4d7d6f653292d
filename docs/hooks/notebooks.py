"""A hook of mkdocs that shows each notebook as a page, with its stored outputs. It runs no cell."""

import html
import json
import re
from pathlib import PurePosixPath

from mkdocs.structure.files import File

STYLE = """<style>
.wy-nav-content { max-width: 1000px; }
.output { margin: -12px 0 24px; padding-left: 12px; border-left: 3px solid #c9dcf0; max-height: 90vh; overflow: auto; }
.output pre { font-size: 12px; white-space: pre; }
.output table { border: none; }
.output :is(th, td) { padding: .2rem .7rem; text-align: right; vertical-align: middle;
  border: none; border-bottom: 1px solid #e9ecf0; }
</style>"""


def on_files(files, config):
    """Add `NAME.md` for each `NAME.ipynb`, which stays in the site as a download."""
    for notebook in [file for file in files if file.src_uri.endswith(".ipynb")]:
        path = PurePosixPath(notebook.src_uri)
        page = markdown(json.loads(notebook.content_string)["cells"], path.name)
        files.append(File.generated(config, str(path.with_suffix(".md")), content=page))
    return files


def on_page_markdown(markdown, **_):
    """Links name the notebooks, so that they work in the repository. In the site they lead to the pages."""
    return re.sub(r"(\]\([\w./-]+)\.ipynb\)", r"\1.md)", markdown)


def markdown(cells, name):
    parts = []
    for cell in cells:
        source = "".join(cell["source"])
        parts.append(source if cell["cell_type"] == "markdown" else f"```python\n{source}\n```")
        parts += [f'<div class="output">{as_html(output)}</div>' for output in cell.get("outputs", ())]
    parts.insert(1, f'<p><a href="{name}" download>Download this notebook</a></p>')
    return "\n\n".join([*parts, STYLE])


def as_html(output):
    """The richest form of one output."""
    forms = {kind: "".join(lines) for kind, lines in output.get("data", {"text/plain": output.get("text")}).items()}
    if "text/html" in forms:
        return forms["text/html"]
    if "image/png" in forms:
        return (
            f'<img src="data:image/png;base64,{forms["image/png"].strip()}" alt="The plot that the code above draws">'
        )
    return f"<pre>{html.escape(forms['text/plain'])}</pre>"
