import typer
from typer.testing import CliRunner

from annotator.cli.cube_options import CubeOptions
from annotator.cli.option_groups import expand_option_groups


def test_expand_option_groups_parses_fields_into_dataclass():
    app = typer.Typer()
    calls = []

    @app.command()
    @expand_option_groups
    def record_call(name: str, cube_options: CubeOptions, count: int = 1) -> None:
        calls.append((name, cube_options, count))

    arguments = ["a", "--white-plate", "1", "2", "10", "20", "--bands-last", "--count", "3"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert CliRunner().invoke(app, ["a", "--white-reflectance", "2"]).exit_code == 2
    expected = CubeOptions(white_plate=(1, 2, 10, 20), bands_first=False)
    assert calls == [("a", expected, 3)]
    assert expected.to_import_fields()["white_plate"] == (1, 2, 11, 22)
