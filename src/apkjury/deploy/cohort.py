"""The cohort of a deployment: sites that come and go, a deadline and a quorum."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from queue import Empty
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

import apkjury
from apkjury.deploy import audit, keys, protocol
from apkjury.deploy.authentication import SMALL_BODY, Event, Gateway
from apkjury.deploy.membership import Federation, FederationFile
from apkjury.errors import require
from apkjury.federation.messages import CountPairs, Judge, Request, Score, Train, Update
from apkjury.federation.secagg import MIN_CLIENTS, WORD
from apkjury.federation.summing import Step, Summed, vector_size
from apkjury.progress import log
from apkjury.results.federation import PrivacyRecord, SiteRecord
from apkjury.text import listed, option

TICK_SECONDS, QUIET_SECONDS = 0.2, 10.0
# A site that misses the detector has no next round in which to catch up.
MIN_DELIVERY_SECONDS = 60.0
NAMES_SHOWN = 20
STATISTICS_BYTES_PER_FEATURE = 32


class _Instruction(NamedTuple):
    content: bytes
    asked: dict[str, object]
    """For the audit log, like `summary`."""
    summary: dict[str, object]

    @classmethod
    def of(cls, instruction: protocol.Instruction) -> Self:
        content = protocol.encode(instruction)
        require(
            len(content) < protocol.MAX_MESSAGE_BYTES - SMALL_BODY,
            f"A message of {len(content) / 1e9:.1f} GB is more than a site accepts. Use fewer "
            f"features or smaller {option('hidden')} layers, or do not use the sites as jurors.",
        )
        return cls(content, audit.describe_request(instruction), audit.describe_message(content))


class SiteCohort:
    """A site that misses a deadline is not waited for again until it is back.

    `quorum` sites must remain for a run to go on; None means more than half of its `founders`.
    Those are the first of the `names`, which grow when a newly invited site arrives.
    """

    def __init__(
        self,
        gateway: Gateway,
        members: FederationFile,
        names: Sequence[str],
        terms: protocol.Terms,
        deadline: float,
        quorum: int | None,
        on_change: Callable[[tuple[str, ...]], None] = lambda _: None,
    ) -> None:
        """`on_change` is told which sites are connected."""
        self.names, self._gateway, self._members = list(names), gateway, members
        self.founders, self._on_change = len(names), on_change
        self.declared_rows: dict[str, int] = {}
        self.lacks_quorum = False
        self.fewest = MIN_CLIENTS if terms.settings.secure else 0
        """The sites that secure aggregation needs, whatever the quorum."""
        self.traffic = Counter[tuple[str, str]]()
        """Bytes, by site and direction."""
        self._newcomers: list[str] = []
        self._arrivals: set[str] = set()
        self._late_privacy: PrivacyRecord | None = None
        self._terms, self._deadline, self._quorum = terms, deadline, quorum
        self.records: dict[str, SiteRecord] = {}
        self.declined: dict[str, str] = {}
        self._sessions: dict[str, str] = {}
        self._message_ids: dict[str, str | None] = {}
        self._joined: set[str] = set()
        self._absent: set[str] = set()
        self.revoked: set[str] = set()
        self.senders: set[str] = set()
        """The sites that have sent an update since this set was last emptied."""
        self.testers: set[str] = set()
        """The sites that had rows in the last unmasked histograms of scores."""
        self._asked: dict[str, dict[str, object]] = {}
        self._audit = members.audit

    @property
    def federation(self) -> Federation:
        return self._members.current()

    def gather(self) -> None:
        """Wait for all the sites; with a quorum given, only for a deadline once it is there."""
        log.info(f"Waiting for {_listed(self.names)}.")
        due = None
        while missing := set(self.names) - self._joined - self.revoked:
            if self._quorum and len(self._joined) >= max(self._quorum, self.fewest):
                due = due or time.monotonic() + self._deadline
                if time.monotonic() > due:
                    log.info(f"Starting without {_listed(missing)}.")
                    break
            self._step({})
            self._add_newcomers()
            # Until the run begins, a site may come back with another table or with privacy.
            self.records = {site: self.records[site] for site in self._joined}
        self._absent, self.founders = set(self.names) - self._joined, len(self.names)
        self._arrivals.clear()

    def resume(self, records: Mapping[str, SiteRecord], founders: int) -> None:
        """Go on without gathering. Only the sites that had joined the run are waited for."""
        self.records.update(records)
        self._absent, self.founders = set(self.names) - set(records), founders

    def require_privacy(self, privacy: PrivacyRecord) -> None:
        """Of the sites that have not joined yet."""
        self._late_privacy = privacy

    def arrivals(self) -> list[int]:
        """The sites that have joined, or come back, since the last call. Call it between rounds."""
        while not self._gateway.events.empty():
            self._step({})
        if self._add_newcomers() and self._terms.settings.jurors == "clients":
            for site in sorted(self._joined):  # a juror checks how many models it is sent
                self._send_terms(site)
        arrivals, self._arrivals = self._arrivals, set()
        return sorted(map(self.names.index, arrivals))

    def ask(self, request: Request | Step, clients: Sequence[int]) -> Iterator[tuple[int, object]]:
        sites = {self.names[client] for client in clients}
        noisy = isinstance(request, Score) and request.rows == "training"
        if isinstance(request, Judge | Score) and not noisy:  # a private site would only decline
            sites -= {site for site, record in self.records.items() if record.privacy}
        if isinstance(request, Score):
            self.testers = set()
        instruction = _Instruction.of(request)
        pairs = len(request.columns) ** 2 if isinstance(request, CountPairs) else 0
        statistics = STATISTICS_BYTES_PER_FEATURE * len(self._terms.features)
        most = len(instruction.content) + 8 * pairs + statistics
        if isinstance(request, Summed):
            most += WORD.itemsize * vector_size(request.request, len(self._terms.features))
        self._gateway.reply_limit = max(self._gateway.reply_limit, SMALL_BODY + most)
        for site, reply in self._exchange(dict.fromkeys(sites, instruction), needs_quorum=True):
            answer = _read(reply, protocol.ANSWERS[type(request)])
            if isinstance(request, Train) and isinstance(answer, Update) and answer.rows:
                self.senders.add(site)
                if site in self._arrivals:  # Its table may have grown. The next round counts that.
                    rows = min(answer.rows, self.declared_rows.get(site, answer.rows))
                    answer = msgspec.structs.replace(answer, rows=rows)
            if isinstance(request, Score) and isinstance(answer, np.ndarray) and answer.any():
                self.testers.add(site)
            if not isinstance(answer, protocol.Declined):
                yield self.names.index(site), answer
            elif self.declined.get(site) != answer.reason:
                self.declined[site] = answer.reason
                log.info(f"{site} declined a request: {answer.reason}.")

    def deliver(
        self,
        detector: bytes,
        sites: Collection[str],
        trainers: Collection[str],
        discounted: Mapping[str, str],
    ) -> Iterator[str]:
        """Send these sites the detector, and why each was discounted. Yields each that takes it."""
        self._deadline = max(self._deadline, MIN_DELIVERY_SECONDS)
        cases = {site: (site in trainers, discounted.get(site, "")) for site in sites}
        finish = {
            case: _Instruction.of(protocol.Finish(detector, *case)) for case in {*cases.values()}
        }
        instructions = {site: finish[case] for site, case in cases.items()}
        for site, reply in self._exchange(instructions, needs_quorum=False):
            self._joined.discard(site)  # so that its leaving is not logged
            if _read(reply, bool) is True:
                yield site

    def report_failure(self, reason: str) -> None:
        """So that the connected sites do not wait for a detector."""
        failed = _Instruction.of(protocol.Failed(reason))
        for site, _ in self._exchange(dict.fromkeys(self._joined, failed), needs_quorum=False):
            self._joined.discard(site)

    def _exchange(
        self, instructions: Mapping[str, _Instruction], *, needs_quorum: bool
    ) -> Iterator[tuple[str, bytes]]:
        pending, start = dict(instructions), time.monotonic()
        for site in pending.keys() & self._joined:
            self._send(site, pending[site])
        logged = ""
        while pending:
            waited, expected = time.monotonic() - start, pending.keys() - self._absent
            status = f"Waiting for {_listed(expected)}." if waited > QUIET_SECONDS else ""
            if waited > self._deadline or not expected:
                missing = self._absent | pending.keys()
                if not needs_quorum or len(self.names) - len(missing) >= self._needed():
                    break
                self.lacks_quorum = True
                status = f"Too few sites for a quorum. Waiting for {_listed(missing)}."
            if status not in ("", logged):
                log.info(logged := status)
            if reply := self._step(pending):
                del pending[reply.site]
                yield reply.site, reply.content
        self.lacks_quorum = False
        for site in sorted(pending.keys() - self._absent):
            self._drop(site, f"{site} did not answer in {self._deadline:g} s; going on without it.")

    def _needed(self) -> int:
        left = len(self.names) - len(self.revoked)
        needed = self._quorum or len(set(self.names[: self.founders]) - self.revoked) // 2 + 1
        needed = max(needed, self.fewest)
        require(left >= needed, f"Only {left} sites are not revoked, which is below the quorum.")
        return needed

    def _step(self, pending: Mapping[str, _Instruction]) -> Event | None:
        """Deal with what happens next. Returns it if it is a pending site's reply."""
        self._notice_revoked()
        try:
            event = self._gateway.events.get(timeout=TICK_SECONDS)
        except Empty:
            return None
        site = event.site
        if event.kind == "arrived":
            self._sessions[site] = event.token
            key = keys.fingerprint(self._members.current().sites[site].public_key or "")
            self._audit.record("connected", site=site, peer=event.peer, key=key)
            if site in self.names:
                self._send_terms(site)
            elif site not in self._newcomers:
                self._newcomers.append(site)
        elif event.kind == "left" and site in self._newcomers:
            self._newcomers.remove(site)
        elif event.kind == "left" and site in self._joined:
            self._joined.discard(site)
            self._absent.add(site)
            self._audit.record("left", site=site)
            self._changed()
            log.info(f"{site} left.")
        elif event.kind == "other version":
            log.info(f"{site} was turned away: it does not run apkjury {apkjury.__version__}.")
        elif event.kind == "replied" and event.token == self._message_ids.get(site):
            reply = protocol.describe_reply(event.content) | audit.describe_message(event.content)
            self._audit.record("received", site=site, **self._asked[site], **reply)
            self.traffic[site, "received"] += len(event.content)
            if site in self._joined:
                return event if site in pending else None
            if self._admit(site, event.content) and site in pending:
                self._send(site, pending[site])
        return None

    def _add_newcomers(self) -> bool:
        """Only between rounds, since a round's arrays have a place for each name."""
        added, self._newcomers = self._newcomers, []
        self.names += added
        for site in added:
            self._send_terms(site)
        return bool(added)

    def _send_terms(self, site: str) -> None:
        self._joined.discard(site)
        self._arrivals.add(site)
        place = {"index": self.names.index(site), "sites": len(self.names)}
        privacy = None if site in self.records else self._late_privacy
        terms = msgspec.structs.replace(self._terms, **place, privacy=privacy)
        self._send(site, _Instruction.of(terms))

    def _changed(self) -> None:
        self._on_change(tuple(site for site in self.names if site in self._joined))

    def _admit(self, site: str, reply: bytes) -> bool:
        record = _read(reply, SiteRecord)
        if not (isinstance(record, SiteRecord) and _is_possible(record)):
            why = (
                record.reason if isinstance(record, protocol.Declined) else "its reply is unusable"
            )
            self._drop(site, f"{site} cannot take part: {why}.")
            return False
        self.records.setdefault(site, record)
        self._joined.add(site)
        self._absent.discard(site)
        self._arrivals.add(site)
        self._changed()
        private = f", at epsilon {record.privacy.epsilon:g}" if record.privacy else ""
        log.info(f"{site} joined{private} ({len(self._joined)} of {len(self.names)} connected).")
        return True

    def _notice_revoked(self) -> None:
        revoked = set(self.names) - set(self._members.current().invited)
        for site in sorted(revoked - self.revoked):
            expired = self._members.current().sites[site].state == "expired"
            self._drop(
                site, f"{site}'s invitation has expired." if expired else f"{site} is revoked."
            )
        self.revoked = revoked

    def _send(self, site: str, instruction: _Instruction) -> None:
        self._audit.record("sent", site=site, **instruction.asked, **instruction.summary)
        self._asked[site] = instruction.asked
        self.traffic[site, "sent"] += len(instruction.content)
        self._message_ids[site] = self._gateway.send(
            site, self._sessions[site], instruction.content
        )

    def _drop(self, site: str, message: str) -> None:
        self._gateway.dismiss(site)
        self._joined.discard(site)
        self._message_ids.pop(site, None)
        self._absent.add(site)
        self._audit.record("dropped", site=site, reason=message)
        self._changed()
        log.info(message)


def _read(reply: bytes, kind: Any) -> object:
    """The answer, a `Declined` with one short line of text, or None for anything else."""
    try:
        found = protocol.decode(reply, protocol.Reply)
        if isinstance(found, protocol.Answer):
            return protocol.decode(found.value, kind)
    except msgspec.DecodeError:
        return None
    return protocol.Declined(protocol.printable_line(found.reason))


def _is_possible(record: SiteRecord) -> bool:
    privacy = record.privacy
    sound = privacy is None or (0 < privacy.epsilon < float("inf") and 0 < privacy.delta < 1)
    return sound and 0 <= (record.coverage or 0) <= 1


def _listed(sites: Collection[str]) -> str:
    return listed(sorted(sites), NAMES_SHOWN)
