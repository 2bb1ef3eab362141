"""Where a model's files are listed and read: a folder, or a repository on Hugging Face."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from gqa_compiler.model_files.lookup import names_below
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.progress import Progress

_SECONDS_BETWEEN_REPORTS = 2


class Repository(Protocol):
    label: str
    names: list[str]  # relative paths

    def fetch(self, names: Iterable[str]) -> Path:
        """A folder that holds at least these files."""


class Folder:
    def __init__(self, path: Path) -> None:
        self._path, self.label, self.names = path, str(path), names_below(path)

    def fetch(self, names: Iterable[str]) -> Path:
        return self._path


class HubRepository:
    """One commit. Its files are kept in huggingface_hub's cache, and serve without a network."""

    def __init__(self, name: str, revision: str | None, say: Progress) -> None:
        import huggingface_hub as hub

        self.label, self._say = name, say
        with self._plain_errors():
            self._commit = hub.HfApi().resolve_revision(name, revision=revision)
            # This stores the list of files too.
            snapshot = hub.snapshot_download(
                name,
                revision=self._commit,
                allow_patterns="config.json",
                tqdm_class=_progress_bar("", lambda _: None),
            )
            files = hub.get_cached_repo_tree(name, revision=self._commit)
        self._folder, self.names = Path(snapshot), [file.path for file in files]

    def fetch(self, names: Iterable[str]) -> Path:
        from huggingface_hub import hf_hub_download

        for name in names:
            bar = _progress_bar(f"Downloading {name} of {self.label}", self._say)
            with self._plain_errors():
                hf_hub_download(self.label, name, revision=self._commit, tqdm_class=bar)
        return self._folder

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        import httpx2
        from huggingface_hub import constants, errors

        name, host = self.label, constants.ENDPOINT
        try:
            yield
        except errors.GatedRepoError as error:
            raise GqaError(
                f"{name} is gated. Ask for access at {host}/{name}, then log in with "
                "`hf auth login` or set HF_TOKEN."
            ) from error
        except errors.RepositoryNotFoundError as error:
            raise GqaError(
                f"There is no model file or folder at {name}, and {host} has no public model of "
                "that name. Check the spelling. For a private model, log in with `hf auth login`."
            ) from error
        except errors.RevisionNotFoundError as error:
            raise GqaError(f"{name} has no such branch, tag or commit.") from error
        except (
            errors.RevisionResolutionError,
            errors.LocalEntryNotFoundError,
            errors.OfflineModeIsEnabled,
            httpx2.TransportError,
        ) as error:
            cause = error.__cause__ or error
            reason = "HF_HUB_OFFLINE is set" if constants.is_offline_mode() else _last_line(cause)
            raise GqaError(
                f"{name} is not a file or folder here, and cannot be downloaded: {host} cannot be "
                f"reached ({reason}). Check the network, or name a folder that holds the model."
            ) from error
        except (
            errors.CachedRepoTreeNotFoundError,
            httpx2.HTTPError,
            OSError,
            RuntimeError,
            ValueError,
        ) as error:
            raise GqaError(
                f"{name} is not a file or folder here, and downloading it failed: "
                f"{' '.join(str(error).split())}"
            ) from error


def _last_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[-1]


def _progress_bar(subject: str, say: Progress) -> Any:
    """A class of progress bars that draw nothing, and report how many bytes have come."""
    from rich.filesize import decimal
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0

        def __init__(self, *arguments: Any, **options: Any) -> None:
            own = {"file": io.StringIO(), "mininterval": _SECONDS_BETWEEN_REPORTS, "leave": False}
            super().__init__(*arguments, **options | own)

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            if msg is None and self.total:
                done = f", {self.n / self.total:.0%}" if self.n else ""
                say(f"{subject}: {decimal(int(self.total))}{done}")

    return Bar
