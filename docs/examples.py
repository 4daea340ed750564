"""For the API reference: mkdocstrings sets a docstring's section as code only if it is called "Examples"."""

import griffe


class Examples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
