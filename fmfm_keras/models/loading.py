"""A model that may be given as its file."""

import os
import zipfile
from pathlib import Path

import keras


def load_model(model: keras.Model | str | os.PathLike[str]) -> keras.Model:
    """The model itself, or the one in a `.keras` file."""
    if not isinstance(model, str | os.PathLike):
        return model
    if "://" in os.fspath(model):
        return keras.saving.load_model(model, compile=False)
    path = Path(model).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no model at {path}. Check the path.")
    if path.is_dir() and not (path / "config.json").exists():
        raise ValueError(
            f"{path} is a folder, and no Keras model. predict, evaluate, compare and importance take an export's "
            "folder; everything else takes the model's .keras file."
        )
    if path.is_file() and not (path.suffix == ".keras" and zipfile.is_zipfile(path)):
        raise ValueError(f"{path} is no .keras file, or is cut short. Pass the file that the model was saved to.")
    return keras.saving.load_model(path, compile=False)
