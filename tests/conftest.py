from pathlib import Path

import pytest
from typer.testing import CliRunner


@pytest.fixture(scope="session")
def cli():
    """Run the program in this process: `cli("gate", folder)`."""
    from vaeaudit.cli.app import app

    def run(*arguments):
        return CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)

    return run


@pytest.fixture(scope="session")
def shared():
    """Reference checkpoints that are too large for the repository, if they lie beside it."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the reference checkpoints are not beside this clone")
    return folder
