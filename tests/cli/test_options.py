"""An option has one name, meaning and default in Python, on the command line and in a sweep."""

import pytest
import typer
from typer.testing import CliRunner

import jaxphylo as jp
from jaxphylo.cli.main import app
from jaxphylo.cli.options import with_groups
from jaxphylo.options.sequences import SampleOptions
from jaxphylo.sweeps.analyses import ANALYSES

COMMANDS = typer.main.get_command(app).commands
NOT_IN_A_SWEEP = {"seed", "posterior", "leave_one_out"}


def defaults_in_python(name):
    return {each.name: each.default for each in getattr(jp, name).options}


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"codeml", "demo"}))
def test_a_command_has_its_functions_options_and_defaults(name):
    on_command_line = {each.name: each.default for each in COMMANDS[name].params}
    assert defaults_in_python(name).items() <= on_command_line.items()


@pytest.mark.parametrize("name", ANALYSES)
def test_a_sweep_takes_its_functions_options_and_their_defaults_change_nothing(name):
    defaults = {key: value for key, value in defaults_in_python(name).items() if key not in NOT_IN_A_SWEEP}
    spelt_out, left_out = ANALYSES[name](defaults), ANALYSES[name]({})
    assert (spelt_out.options.record(), spelt_out.values) == (left_out.options.record(), left_out.values)


def test_each_kind_of_value_arrives_as_python_would_give_it():
    received = []

    def command(*, options: SampleOptions):
        received.append(options)

    (probe := typer.Typer()).command()(with_groups(command))
    words = "--model M0 --code 2 --gamma 3 --mask-stops --fix kappa=2 --fix omega=1e-1 --prior alpha=2,1"
    assert CliRunner().invoke(probe, f"{words} --foreground a,b --foreground stem:c,d").exit_code == 0
    expected = SampleOptions(
        model="M0",
        code=2,
        gamma=3,
        mask_stops=True,
        fix={"kappa": 2, "omega": 0.1},
        priors={"alpha": (2, 1)},
        foreground=["a,b", "stem:c,d"],
    )
    assert received == [expected]
