"""The work directory that `train`, `export` and `bench` share."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from asd_edge.errors import AsdEdgeError
from asd_edge.names import escape_file_stem, require_name
from asd_edge.storage import write_atomically

DEFAULT_WORK_DIRECTORY = Path("asd-edge-work")


@dataclass(frozen=True)
class Workspace:
    directory: Path = DEFAULT_WORK_DIRECTORY

    def get_checkpoint_path(self, machine_type: str, recipe: str) -> Path:
        return self.directory / escape_file_stem(machine_type) / f"{recipe}.safetensors"

    def get_unfinished_path(self, machine_type: str, recipe: str) -> Path:
        """Return the path for a run in progress, which leaves the finished checkpoint intact."""
        return self.get_checkpoint_path(machine_type, recipe).with_suffix(".unfinished")

    def record_training(self, machine_type: str, recipe: str) -> None:
        write_atomically(self._get_last_recipe_path(machine_type), recipe.encode())

    def list_trained_types(self) -> list[str]:
        """Return the machine types with a finished run. Raise AsdEdgeError if there is none."""
        machine_types = sorted(
            unquote(path.parent.name) for path in self.directory.glob("*/last-recipe")
        )
        if not machine_types:
            raise AsdEdgeError(
                f"no training has finished in {self.directory}; run `asd-edge train`"
            )
        return machine_types

    def find_checkpoint(self, machine_type: str, recipe: str | None = None) -> tuple[str, Path]:
        """Return (`machine_type` as spelled in training, the checkpoint path of `recipe`).

        If `recipe` is None, use the recipe that was trained last.
        """
        machine_type = require_name(machine_type, self.list_trained_types(), "machine type")
        checkpoint_path = self.get_checkpoint_path(
            machine_type, self._get_last_recipe_path(machine_type).read_text("utf-8")
        )
        if recipe is not None:
            recipes = sorted(path.stem for path in checkpoint_path.parent.glob("*.safetensors"))
            checkpoint_path = checkpoint_path.with_stem(
                require_name(recipe, recipes, f"trained {machine_type} recipe")
            )
        return machine_type, checkpoint_path

    def record_export(self, model_path: Path) -> None:
        relative_path = os.path.relpath(model_path.resolve(), self.directory.resolve())
        write_atomically(self.directory / "last-export", os.fsencode(relative_path))

    def get_last_export_path(self) -> Path:
        try:
            relative_path = os.fsdecode((self.directory / "last-export").read_bytes())
        except FileNotFoundError:
            raise AsdEdgeError(
                f"nothing was exported from {self.directory}; name a model file"
            ) from None
        return (self.directory / relative_path).resolve()

    def _get_last_recipe_path(self, machine_type: str) -> Path:
        return self.directory / escape_file_stem(machine_type) / "last-recipe"
