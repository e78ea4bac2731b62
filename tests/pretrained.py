"""Pretrained models, pulled into the usual cache and converted to Q8_0."""

import subprocess
from types import SimpleNamespace

import pytest

REPOSITORIES = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    pytest.param("ibm-granite/granite-3.1-1b-a400m-instruct", marks=pytest.mark.full),
]


def pull(strata, repository):
    """Skips the test if the hub is out of reach."""
    command = [strata.path, "pull", f"{repository}:Q8_0"]
    result = subprocess.run(command, env=strata.environment(), capture_output=True, text=True, check=False)
    if result.returncode == 1 and ("cannot reach" in result.stderr or "HF_HUB_OFFLINE" in result.stderr):
        pytest.skip(f"the hub is out of reach: {result.stderr}")
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(repository=repository, path=result.stdout.strip())
