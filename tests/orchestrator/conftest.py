from tests.model_fixtures import add_version, trial, uri  # noqa: F401
