"""Sphinx's settings, for `make docs`. The build runs no example and uses no network."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))
sys.path.insert(0, str(Path(__file__).parent))

import reference
import sources

import jaxclassic

project = "jaxclassic"
release = jaxclassic.__version__
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_design",
    "sphinx-mathjax-offline",
]

myst_enable_extensions = ["colon_fence", "dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # the notebooks keep their outputs, and `make test-notebooks` runs them

default_role = "code"
smartquotes_action = "D"  # dashes only, so that a quoted choice can be copied into code
add_module_names = False
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # unions of array types would bury the parameters' names
autosummary_generate = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_numpy_docstring = False
napoleon_use_param = False  # keeps "X, y: ..." as one entry
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"jaxclassic {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False


def setup(app):
    app.connect("config-inited", sources.gather)
    app.connect("autodoc-process-signature", reference.hide_constructors)
    app.connect("doctree-resolved", reference.link_names)
