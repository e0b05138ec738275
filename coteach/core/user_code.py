"""Functions of a user's own, which a config names as `package.module:function`."""

import inspect
import pkgutil
import sys
from pathlib import Path
from typing import Any

from coteach.core.files import digest


def users_function(name: str) -> Any:
    # `python -m` and Ray's workers look in the working directory. The `coteach` command would not.
    if name.partition(":")[0] not in sys.modules and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return pkgutil.resolve_name(name)


def source_digest(name: str) -> str:
    """Of the file of a function that has been loaded, so that an edited one makes a new run."""
    return digest(Path(inspect.getfile(sys.modules[name.partition(":")[0]])).read_bytes())
