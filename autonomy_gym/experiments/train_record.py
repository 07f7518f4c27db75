"""What `autonomy-gym train` was asked to do, so that `measure` can play the same task.

The record is a file in the run's folder, and a member of its archive. There it follows the model
wherever that is copied, and is dropped when SB3 saves the model anew, perhaps from another task.
"""

import zipfile
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self

import yaml

from autonomy_gym._utils.files import digest_of

RECORD_FILE = "train.yml"
VERSION_KEY, FORMAT_VERSION = "autonomy_gym_train_version", 1


@dataclass(frozen=True)
class TrainRecord:
    env_id: str
    settings: Mapping[str, Any]
    agent: str
    timesteps: int
    seed: int
    env_state: str | None
    blur: float
    files: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The `path` and `sha256` of each file that a setting names."""
    agent_settings: Mapping[str, Any] = field(default_factory=dict)
    """Those that were given, such as `cell`."""

    def with_files(self) -> Self:
        files = {
            name: {"path": str(Path(value).expanduser().absolute()), "sha256": digest}
            for name, value in self.settings.items()
            if (digest := digest_of(value))
        }
        return replace(self, files=files)

    def located_settings(self, replaced: Collection[str]) -> dict[str, Any]:
        """The settings, once their files are found as they were. Those `replaced` need not be."""
        settings = dict(self.settings)
        for name, file in self.files.items():
            places = (settings[name], file["path"])
            if found := next((p for p in places if digest_of(p) == file["sha256"]), None):
                settings[name] = found
            elif name in replaced:
                settings[name] = f"{file['path']} as it was then"
            else:
                raise ValueError(
                    f"The model trained with {name}={file['path']}, which has since been changed "
                    f"or moved. Restore it, or name the file to play with --set {name}=FILE."
                )
        return settings

    def claim(self, folder: Path) -> None:
        """Begin a run in a new or empty folder. Of several that try at once, one succeeds."""
        check_is_empty(folder)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            (folder / RECORD_FILE).touch(exist_ok=False)
        except FileExistsError:
            raise FileExistsError(
                f"Another run has begun in {folder}. Pass another --out."
            ) from None
        try:
            (folder / RECORD_FILE).write_text(self._text(), encoding="utf-8")
        except OSError:
            (folder / RECORD_FILE).unlink()
            raise

    def add_to(self, archive: IO[bytes]) -> None:
        with zipfile.ZipFile(archive, "a") as members:
            members.writestr(RECORD_FILE, self._text())

    @classmethod
    def of_model(cls, path: Path) -> Self | None:
        """The record in an archive, if `train` wrote one."""
        with zipfile.ZipFile(path) as members:
            if RECORD_FILE not in members.namelist():
                return None
            return cls._read(members.read(RECORD_FILE), path)

    @classmethod
    def of_folder(cls, folder: Path) -> Self | None:
        """The same for a run's folder, where a file of that name may also be the user's own."""
        path = folder / RECORD_FILE
        is_ours = path.is_file() and VERSION_KEY.encode() in (text := path.read_bytes())
        return cls._read(text, path) if is_ours else None

    @classmethod
    def _read(cls, text: bytes, path: Path) -> Self:
        try:
            stored = dict(yaml.full_load(text))
            if (version := stored.pop(VERSION_KEY, None)) != FORMAT_VERSION:
                raise ValueError(f"its record has version {version}. Upgrade autonomy-gym")
            return cls(**stored)
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise ValueError(f"Cannot read {path}: {error}.") from error

    def _text(self) -> str:
        # Unlike JSON, YAML keeps the tuples among the settings.
        return str(yaml.dump({VERSION_KEY: FORMAT_VERSION, **asdict(self)}, sort_keys=False))


def check_is_empty(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} is not empty. Pass another --out, or delete it first.")
