"""Running eval.py, or another command, inside the test process, which saves importing torch each time."""

import json
import os
import sys
from unittest import mock

import pytest

from recon.cli.evaluate import main


def call(command, *arguments):
    with mock.patch.object(sys, "argv", ["command.py", *arguments]), mock.patch.dict(os.environ, HYDRA_FULL_ERROR="0"):
        return command()


def evaluate(output_dir, *overrides):
    """The metrics.json that eval.py writes."""
    call(main, f"hydra.run.dir={output_dir}", *overrides)
    return json.loads((output_dir / "metrics.json").read_text())


def refusal(output_dir, *overrides):
    """The message with which eval.py exits."""
    with pytest.raises(SystemExit) as stop:
        evaluate(output_dir, *overrides)
    assert not (output_dir / "metrics.json").exists()
    return stop.value.code
