"""A federation's certificate authority, and the kits that it issues to sites."""

import ipaddress
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError

from semifed.core.errors import SemifedError, unknown
from semifed.core.files import write_atomically
from semifed.core.settings import Settings
from semifed.transports.flare import COORDINATOR, require_flare

SITE_NAME = re.compile(r"[^\W_][\w-]{0,62}")
HOST_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?")
KIT_DAYS, AUTHORITY_DAYS = 360, 7300
LARGEST_FILE = 4 << 20


class _SecretFile(Settings):
    format: Literal[1] = 1
    host: Annotated[str, Field(pattern=f"^{HOST_NAME.pattern}$")]
    port: Annotated[int, Field(ge=1, le=65535)]
    authority: str
    key: str = Field(repr=False)

    @classmethod
    def read(cls, path: Path, what: str) -> Self:
        try:
            with path.open("rb") as file:
                return cls.model_validate_json(file.read(LARGEST_FILE))
        except ValidationError, IsADirectoryError:
            raise SemifedError(f"'{path}' is not {what}, or it is damaged.") from None

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2).encode(), private=True)

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"


class Kit(_SecretFile):
    """All that one party needs to prove who it is, and to know the coordinator."""

    site: Annotated[str, Field(pattern=f"^{SITE_NAME.pattern}$")]
    identity: Annotated[str, Field(pattern="^[a-z0-9]+$")]
    """The name in its certificate. A site that is invited again gets a new one."""
    certificate: str


class _Register(_SecretFile):
    name: str
    sites: dict[str, str] = {}
    """The name of the site that holds each identity."""


@dataclass(frozen=True)
class Federation:
    """The coordinator's folder. It is read afresh each time, so changes reach a running server."""

    folder: Path

    @property
    def _path(self) -> Path:
        return self.folder / "federation.json"

    def _register(self) -> _Register:
        if not self._path.exists():
            raise SemifedError(
                f"'{self.folder}' is not a federation: it has no {self._path.name}. "
                "Make one with `semifed invite`."
            )
        return _Register.read(self._path, "a federation's register")

    @property
    def name(self) -> str:
        return self._register().name

    def sites(self) -> dict[str, str]:
        return self._register().sites

    def kit_path(self, site: str) -> Path:
        return self.folder / f"{site}.kit"

    def coordinator_kit(self) -> Kit:
        """Issued afresh for each start, so it never expires."""
        return _issue(self._register(), COORDINATOR, COORDINATOR)

    def invite(self, names: Sequence[str], host: str | None, port: int | None) -> list[Path]:
        register = self._register() if self._path.exists() else self._found(host, port)
        if (host or register.host, port or register.port) != (register.host, register.port):
            raise SemifedError(
                f"The kits of '{self.folder}' lead to {register.host}:{register.port}. Leave out "
                "--host and --port, or make a new federation with another --out."
            )
        _check_names(names, list(register.sites.values()))
        kits = [_issue(register, name, f"site{secrets.token_hex(12)}") for name in names]
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        sites = register.sites | {kit.identity: kit.site for kit in kits}
        register.model_copy(update={"sites": sites}).write(self._path)
        for kit in kits:
            kit.write(self.kit_path(kit.site))
        return [self.kit_path(name) for name in names]

    def remove(self, names: Sequence[str]) -> None:
        register = self._register()
        for name in set(names) - set(register.sites.values()):
            raise unknown("site", name, register.sites.values())
        sites = {identity: name for identity, name in register.sites.items() if name not in names}
        register.model_copy(update={"sites": sites}).write(self._path)
        for name in names:
            self.kit_path(name).unlink(missing_ok=True)

    def _found(self, host: str | None, port: int | None) -> _Register:
        if not (host and port):
            raise SemifedError(
                "A new federation needs --host and --port: where the sites will find the "
                "coordinator, as in --host fl.example.org --port 8002."
            )
        if not HOST_NAME.fullmatch(host) or host == "0.0.0.0" or not 0 < port < 65536:
            raise SemifedError(
                f"Sites cannot connect to '{host}', port {port}. --host is a name or an IPv4 "
                "address, with no scheme or port, and --port is from 1 to 65535."
            )
        if self.folder.is_file() or any(self.folder.glob("*")):
            raise SemifedError(
                f"'{self.folder}' is neither a federation nor an empty folder. Choose another "
                "--out."
            )
        name = f"semifed-{secrets.token_hex(8)}"
        authority, key = _certify(name, name, None, ca=True, valid_days=AUTHORITY_DAYS)
        return _Register(host=host, port=port, name=name, authority=authority, key=key)


def _check_names(names: Sequence[str], invited: list[str]) -> None:
    # Without case, since each becomes the name of a file.
    taken = {name.casefold() for name in invited}
    for name in names:
        if not SITE_NAME.fullmatch(name) or name.casefold() == COORDINATOR:
            raise SemifedError(
                f"A site cannot be called '{name}'. Use up to 63 letters, digits, - and _, "
                f"and not '{COORDINATOR}'."
            )
        if name.casefold() in taken:
            raise SemifedError(
                f"'{name}' is invited already. For a new kit, first take it out with --remove."
            )
        taken.add(name.casefold())


def _issue(register: _Register, site: str, identity: str) -> Kit:
    host = register.host if identity == COORDINATOR else None
    certificate, key = _certify(
        identity, register.name, register.key, valid_days=KIT_DAYS, server_default_host=host
    )
    shared = register.model_dump(include={"host", "port", "authority"})
    return Kit(site=site, identity=identity, certificate=certificate, key=key, **shared)


def _certify(subject: str, issuer: str, issuer_key: str | None, **terms: Any) -> tuple[str, str]:
    """A new key and its certificate, as PEM. With no issuer's key, it signs itself."""
    require_flare()
    from cryptography.hazmat.primitives.serialization import load_pem_private_key
    from nvflare.lighter import utils

    key, public = utils.generate_keys()
    signer = load_pem_private_key(issuer_key.encode(), None) if issuer_key else key
    # Dated back, since the sites' clocks may be behind.
    since = datetime.now(UTC) - timedelta(days=1)
    certificate = utils.generate_cert(
        utils.Identity(subject),
        utils.Identity(issuer),
        signer,
        public,
        not_valid_before=since,
        **terms,
    )
    return utils.serialize_cert(certificate).decode(), utils.serialize_pri_key(key).decode()
