"""Decides what runs, and records it. `orchestrator.pipeline` is the place to start reading."""

import sys

from coteach.core.installation import why_a_package_is_hidden

# Under `python -m orchestrator.pipeline`, this is the last moment before the imports that would fail.
if sys.argv[:1] == ["-m"] and (_fault := why_a_package_is_hidden()):
    sys.exit(_fault)
