"""A job with an ``each`` pattern, which runs on the items that are new or changed."""

import time
from collections import Counter
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Literal, NamedTuple

from ...imputation.errors import InputError, SetupError, format_names
from ...storage.build import BUILD_ID
from ...storage.filesystem import discovery
from ...storage.filesystem.discovery import LATEST, STATUS, Fingerprint, Item, read_record
from ...storage.filesystem.manifest import SUMMARY, hash_json
from ...storage.filesystem.state_directory import STATE
from ...storage.filesystem.streams import redact_url
from ..config import BatchConfig
from ..execution.cluster import open_cluster
from ..execution.workspace import ClusterOpener, Workspace
from ..jobs.run_key import EXECUTION_FIELDS
from ..jobs.stages import JobRun, StageExecutor
from ..reporting.results import format_count

ITEM_STAGE = "item"  # contains all the stages of one item
ItemState = Literal["done", "unchanged", "waiting", "overdue", "bad", "still bad", "failed"]


class ItemStatus(NamedTuple):
    item: str
    state: ItemState
    detail: str  # the output directory, or the cause


class BatchItem:
    """An item's config, with its fingerprint and status record at the time of discovery."""

    def __init__(self, batch: BatchConfig, item: Item) -> None:
        self.name, self.config = item.name, batch.create_item_config(item.location)
        self.directory = f"{batch.output.rstrip('/')}/{item.name}"
        self.fingerprint = self._compute_fingerprint()
        self.record = read_record(f"{self.directory}/{STATUS}")
        for location in self.fingerprint.incomplete_locations:
            if not location.startswith(item.location):  # an input that all items share
                raise InputError(f"{redact_url(location)}: no such file")

    def get_status(self) -> ItemStatus | None:
        """Return None if the item must be run."""
        record, fingerprint = self.record, self.fingerprint
        if fingerprint.incomplete_locations:
            locations = format_names(map(redact_url, fingerprint.incomplete_locations))
            return ItemStatus(self.name, "waiting", f"for {locations}")
        if self.config.overwrite or record.get("fingerprint") != fingerprint.digest:
            return None
        if record["state"] == "bad" and record["version"] == BUILD_ID:
            return ItemStatus(self.name, "still bad", record["detail"])
        key = record["state"] == "done" and read_record(f"{self.directory}/{LATEST}").get("key")
        if key and read_record(f"{self.directory}/{key}/{SUMMARY}"):
            return ItemStatus(self.name, "unchanged", record["detail"])
        return None

    def has_changed(self) -> bool:
        return self._compute_fingerprint().digest != self.fingerprint.digest

    def write_status(self, state: str, detail: str) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        metadata = {"fingerprint": self.fingerprint.digest, "version": BUILD_ID, "time": now}
        discovery.write_record(f"{self.directory}/{STATUS}", state=state, detail=detail, **metadata)

    def _compute_fingerprint(self) -> Fingerprint:
        settings = self.config.model_dump(exclude=EXECUTION_FIELDS)
        return discovery.compute_fingerprint(self.config.inputs, settings)


def find_pending_items(batch: BatchConfig) -> tuple[list[BatchItem], list[ItemStatus]]:
    """Return the items that must be run, and the statuses of the others."""
    matches = discovery.find_items(batch.each, batch.output)
    items = [
        BatchItem(batch, x) for x in matches if x.is_directory or not batch.has_directory_items
    ]
    statuses = {item: item.get_status() for item in items}
    return [x for x in items if not statuses[x]], list(filter(None, statuses.values()))


def run_batch(
    batch: BatchConfig, executor_type: type[StageExecutor] = StageExecutor
) -> list[ItemStatus]:
    pending, statuses = find_pending_items(batch)
    if pending:
        age = time.time() - max(item.fingerprint.modification_time for item in pending)
        if (delay := batch.settle_seconds - max(age, 0)) > 0:
            print(f"Waiting {delay:.0f} seconds, to see whether the newest files still change.")
            time.sleep(delay)
    with ExitStack() as stack:
        get_scheduler = cache(lambda *options: stack.enter_context(open_cluster(*options)))
        # An item that crashed an earlier run goes last, so that it cannot starve the others.
        for item in sorted(pending, key=lambda item: item.record.get("state") == "begun"):
            executor = executor_type(item.name)
            try:
                status = executor.run_stage(ITEM_STAGE, run_item, item, executor, get_scheduler)
            except Exception as error:
                is_expected = isinstance(error, InputError | OSError | RuntimeError)
                cause = str(error) if is_expected else repr(error)
                state: ItemState = "bad" if is_invalid_input(error) else "failed"
                status = ItemStatus(item.name, state, cause)
            statuses.append(status)
    return sorted(_mark_overdue_items(batch, statuses))


def _mark_overdue_items(batch: BatchConfig, statuses: list[ItemStatus]) -> list[ItemStatus]:
    """An item is ``overdue`` in one run: the first after it has waited for ``max_wait_hours``."""
    location = f"{batch.output.rstrip('/')}/{STATE}/waiting-{hash_json(batch.each)[:8]}.json"
    previous, now = read_record(location).get("items", {}), datetime.now(UTC)
    waits, marked = {}, []
    for status in statuses:
        if status.state == "waiting":
            wait = waits[status.item] = {"since": now.isoformat(), **previous.get(status.item, {})}
            hours = (now - datetime.fromisoformat(wait["since"])) / timedelta(hours=1)
            if hours > batch.max_wait_hours and not wait.get("reported"):
                wait["reported"] = True
                detail = f"waiting longer than max_wait_hours = {batch.max_wait_hours:g}"
                status = ItemStatus(status.item, "overdue", f"{detail} ({status.detail})")
        marked.append(status)
    if waits != previous:
        discovery.write_record(location, items=waits)
    return marked


def run_item(item: BatchItem, executor: StageExecutor, get_scheduler: ClusterOpener) -> ItemStatus:
    config, waiting = item.config, ItemStatus(item.name, "waiting", "its files are still changing")
    if item.has_changed():
        return waiting
    item.write_status("begun", "")
    try:
        workspace = Workspace(item.directory, config.workers, config.scheduler, get_scheduler)
        with closing(workspace):
            paths = {x: item.directory for x in ("output", "previous") if getattr(config, x, None)}
            run = JobRun(config.model_copy(update=paths), executor, workspace, keeps_history=True)
            if item.has_changed():
                return waiting
            run.run_stages()
    except InputError as error:
        if item.has_changed():
            return waiting
        if is_invalid_input(error):
            item.write_status("bad", str(error))
        raise
    item.write_status("done", output := redact_url(f"{item.directory}/{run.key}"))
    return ItemStatus(item.name, "done", output)


def is_invalid_input(error: object) -> bool:
    """Return whether the input caused ``error``, so that a retry would fail too."""
    return isinstance(error, InputError) and not isinstance(error, SetupError)


def report_statuses(batch: BatchConfig, statuses: list[ItemStatus]) -> None:
    """Print the statuses, and raise an error if any item failed in this run."""
    for item, state, detail in statuses:
        if state != "unchanged":
            print(f"{item}: {state}: {detail}")
    counts = Counter(status.state for status in statuses)
    totals = ": " * bool(counts) + ", ".join(f"{n:,} {state}" for state, n in counts.items())
    print(f"{format_count(len(statuses), 'item')} in {redact_url(batch.each)}{totals}")
    if failures := [x for x in statuses if x.state in ("bad", "failed", "overdue")]:
        names = format_names(x.item for x in failures)
        names += f". For {failures[0].item!r}" * (len(failures) > 1)
        error_type = OSError if "failed" in counts else InputError
        raise error_type(f"no result for {names}: {failures[0].detail}")
