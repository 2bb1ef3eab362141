import pytest

from gqa_compiler.cli import main


@pytest.fixture
def gqac(capsys):
    """Runs the command in this process, checks its status, and returns its output."""

    def gqac(*arguments, status=0):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert ending.value.code == status, output.err
        return output

    return gqac
