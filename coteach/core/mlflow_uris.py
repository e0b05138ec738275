"""The addresses of MLflow stores and models. It does not import MLflow, which takes seconds."""

import os
import re
from urllib.parse import urlsplit

from coteach.core.errors import InputError
from coteach.core.values import absolute, coteach_home

SQLITE = "sqlite:///"
DATABRICKS, UNITY_CATALOG, SAGEMAKER = "databricks", "databricks-uc", "arn:"


def store_uri(given: str | None) -> str:
    """The tracking URI that the user gave, or else the environment's, or else SQLite in the home folder."""
    uri = given or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{coteach_home() / 'mlflow.db'}"
    if uri.startswith(SQLITE):
        return f"{SQLITE}{absolute(uri.removeprefix(SQLITE))}"
    if uri.startswith("http") and "@" in uri and "@" not in urlsplit(uri).netloc:
        raise InputError("In the tracking URI's password, write / as %2F, ? as %3F and # as %23.")
    if uri.startswith("http") and "" in (urlsplit(uri).username, urlsplit(uri).password):
        raise InputError("Write the tracking URI's credentials as USER:PASSWORD@HOST, or as TOKEN@HOST.")
    if "@" in uri and "://" not in uri:
        raise InputError("The tracking URI must begin with its scheme, such as http:// or postgresql://.")
    is_service = uri in (DATABRICKS, UNITY_CATALOG) or uri.startswith(SAGEMAKER)
    if uri.startswith("file:") or not ("://" in uri or is_service):
        raise InputError(
            f"The tracking URI {uri} names a folder, where MLflow cannot register models. "
            "Give a database, such as sqlite:////path/to/mlflow.db, or a server, such as http://host:5000."
        )
    return uri


def tracking_and_registry(uri: str) -> tuple[str, str]:
    """MLflow's two URIs for one of ours. Unity Catalog is only a registry, so runs go to its workspace."""
    return DATABRICKS + uri.removeprefix(UNITY_CATALOG) if uri.startswith(UNITY_CATALOG) else uri, uri


def without_credentials(text: str) -> str:
    """Text that may be shown or stored, though it holds a URI with credentials.

    A database's user name stays. A web address's goes too, since it can be a token.
    """
    text = re.sub(r"(https?://)[^/\s]*@", r"\1", text)
    text = re.sub(r"(://[^/:@\s]*):\S*@", r"\1@", text)
    return re.sub(r"(?i)([?&;][^=\s&]*(password|pwd|token|secret|odbc_connect)[^=\s&]*=)[^&\s]*", r"\1", text)


def is_model_uri(source: str) -> bool:
    return source.startswith(("models:/", "runs:/"))
