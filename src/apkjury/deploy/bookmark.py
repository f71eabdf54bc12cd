"""Where a site's ledger is, so that a moved, copied or renewed invitation is no new budget."""

import hashlib
import os
from pathlib import Path

from platformdirs import user_state_path

from apkjury.deploy.membership import Invitation
from apkjury.errors import UserError, require
from apkjury.files import PathLike, write_bytes


class Bookmark:
    """A file of the user's for each site of each federation, which holds the ledger's path."""

    def __init__(self, invitation: Invitation, named: PathLike | None) -> None:
        """`named` is the ledger that the user asked for, if any."""
        name = hashlib.sha256(f"{invitation.authority}{invitation.site}".encode()).hexdigest()
        self._path, self._named = user_state_path("apkjury") / "ledgers" / name, named

    def follow(self, usual: Path) -> Path:
        """The ledger that the site last used; `usual` if it has had none, or was moved there."""
        if self._named:
            return Path(self._named)
        if not os.path.isfile(self._path):  # noqa: PTH113 (Path raises in another user's home)
            return usual
        last = Path(os.fsdecode(self._path.read_bytes()))
        require(
            last.exists() or usual.exists(),
            f"This site's privacy ledger {last} is gone. Name its new place with --ledger. A file "
            "that does not exist would start a second budget, which adds to the first.",
        )
        return last if last.exists() else usual

    def point_to(self, ledger: Path) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(self._path, bytes(ledger.resolve()), private=True)
        except (OSError, UserError) as error:  # A service may have no home folder.
            require(
                self._named,
                f"Cannot keep track of the privacy ledger. {str(error).rstrip('.')}. "
                f"Mend that, or always join with --ledger {ledger}.",
            )
