"""Makes the record of a result, and tells whether an earlier record is still about the same code and data."""

import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from nnbench import __version__
from nnbench.digests import file_digest, own_digest, text_digest
from nnbench.job import Job
from nnbench.outcome import Kind, Outcome
from nnbench.record import Record, Status
from nnbench.result import Identity, Result
from nnbench.settings import UNJUDGED_MODES, Impl, Settings

PASSING_STATUSES: dict[Kind, Status] = {
    Kind.WEAK_DATA: "MISTRUSTED",
    Kind.INITIALIZED: "INITIALIZED",
    Kind.EXECUTED: "EXECUTED",
}


def status_of(outcome: Outcome) -> Status:
    if outcome.passed:
        return PASSING_STATUSES.get(outcome.kind, "PASSED")
    return "FAILED" if outcome.failed else "SKIPPED"


@cache
def checker_versions() -> dict[str, str]:
    from importlib.metadata import version

    return {"nnbench": __version__, "python": platform.python_version(), "numpy": version("numpy")}


def loaded_digests(load: str) -> list[str]:
    from nnbench.tensors.exports import files_of  # loads NumPy

    return [file_digest(Path(file)) for file in files_of(load)]


def data_digest(job: Job, settings: Settings) -> str:
    """Data and bounds follow from the source of the checker and the primitive, the problem, and a seed or a file."""
    origin = loaded_digests(job.load) if job.load else (settings.seed, settings.fills)
    added = [job.origin.digest] if job.origin else []
    if settings.mode in UNJUDGED_MODES:  # so that --resume takes no such record for a check's
        added.append(settings.mode)
    return text_digest(own_digest(), job.words, origin, *added)


def identity_fields(identity: Identity) -> dict[str, Any]:
    return {
        "engine": identity.device.kind,
        "device": identity.device.name,
        "versions": checker_versions() | dict(identity.device.versions),
        "impl_digest": identity.digest or own_digest(),
        "files": identity.files,
    }


def record_of(index: int, job: Job, impl: Impl, settings: Settings, result: Result, data: str) -> Record:
    outcome = result.outcome
    fields = identity_fields(result.identity) if result.identity else {}
    for figures in result.work, result.times, result.limit:
        fields |= figures._asdict() if figures else {}
    fields["warnings"] = (*result.warnings, *fields.get("warnings", ()))
    return job.record(
        index,
        impl,
        settings,
        status=status_of(outcome),
        kind=outcome.kind.value,
        stage="" if outcome.passed else outcome.stage.value,
        reason=outcome.reason,
        detail=outcome.detail,
        wrong_elements=outcome.wrong_elements,
        relative_error=outcome.relative_error,
        would_pass_with=outcome.would_pass_with,
        cause=outcome.cause,
        allow=settings.allowances(impl, result.identity.stated(job.driver) if result.identity else ()),
        kernel=result.kernel,
        bound_used=result.bound_used,
        dump=result.dumps[0] if result.dumps else None,
        failed_fills=tuple(result.failed_fills),
        fill_errors=tuple(result.failed_fills.values()),
        dumps=result.dumps,
        elapsed_ms=result.elapsed_ms,
        data_digest=data,
        **fields,
    )


def is_current(record: Record, identity: Identity, data: str, digest_of: Callable[[tuple[str, ...]], str]) -> bool:
    """`identity` and `data` are those of the record's test now, and `digest_of` reads the plug-in's files."""
    now = identity_fields(identity)
    if (record.device, record.versions, record.data_digest) != (now["device"], now["versions"], data):
        return False
    if not identity.files:
        return bool(record.impl_digest == now["impl_digest"])
    # The record may have more files, which the plug-in loaded only when it ran.
    return set(identity.files) <= set(record.files) and record.impl_digest == digest_of(record.files)
