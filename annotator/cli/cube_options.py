"""The calibration and layout options of cubes, shared by `import` and `predict`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer


@dataclass(frozen=True)
class CubeOptions:
    white: Annotated[Path | None, typer.Option(help="Cubes: the white reference.")] = None
    dark: Annotated[Path | None, typer.Option(help="Cubes: the dark reference.")] = None
    white_plate: Annotated[
        tuple[int, int, int, int] | None,
        typer.Option(metavar="X Y WIDTH HEIGHT", help="Cubes: a white plate in the scene."),
    ] = None
    white_reflectance: Annotated[
        float | None,
        typer.Option(
            min=0.01, max=1, help="Cubes: the reflectance of the white reference or plate."
        ),
    ] = None
    reflectance_scale: Annotated[
        float | None,
        typer.Option(
            min=1e-6, max=1e9, help="Cubes of reflectance: the stored value that means 1."
        ),
    ] = None
    bands_first: Annotated[
        bool | None,
        typer.Option("--bands-first/--bands-last", help="Cubes: the axis order of an array file."),
    ] = None

    def to_import_fields(self) -> dict[str, Any]:
        """Return keyword arguments for `ImportOptions`, whose white plate is two corners."""
        values = asdict(self)
        if self.white_plate:
            left, top, width, height = self.white_plate
            values["white_plate"] = (left, top, left + width, top + height)
        return values
