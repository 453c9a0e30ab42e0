"""What the columns of a table of jobs mean, and which of them a job needs."""

import re
from collections.abc import Sequence

from fastcol.errors import BadInput
from fastcol_server.core.importer.files import columns as log_columns
from fastcol_server.core.importer.files.numbers import plain

SACCT_FIELDS = (
    "JobID,JobIDRaw,Cluster,User,Account,Partition,State,ExitCode,Submit,Eligible,Start,End,"
    "ElapsedRaw,Suspended,NNodes,NodeList,AllocTRES,ReqTRES,WCKey,Comment,JobName"
)
SACCT_ADVICE = (
    "Export the jobs with `sacct --allusers --allocations --duplicates --parsable2"
    f" --starttime=now-90days --format={SACCT_FIELDS}`"
)
TIMES = ("submit", "eligible", "start", "end")

# Of several columns with one meaning, the one whose spelling comes first is read.
_SPELLINGS = {
    "id": "jobid job id jobnumber taskid podname pod",
    "alias": "alias jobidraw",
    "attempt": "attempt restarts restartcount",
    "cluster": "cluster clustername",
    "scheduler": "scheduler",
    "user": "user username owner",
    "account": "account project team namespace",
    "partition": "partition queue",
    "name": "jobname name",
    "workflow": "workflow",
    "wckey": "wckey",
    "comment": "comment",
    "state": "state status jobstate podphase phase",
    "exit_code": "exitcode exitstatus",
    "submit": "submit submittime submitted submittedat submittedtime creationtime created",
    "eligible": "eligible eligibletime",
    "start": "start starttime started startedat scheduledtime",
    "end": "end endtime ended endedat finishtime finished finishedat deletiontime",
    "elapsed": "elapsedraw elapsed elapseds duration durations runtime",
    "suspended": "suspended",
    "gpus": "gpus numgpus numgpu ngpus gpucount gpunum",
    "gpu_milli": "gpumilli",
    "gpu_indexes": "gpuindexes gpuindices gpuids",
    "model": "model gpumodel gputype gpuspec",
    "nodes": "nnodes nodes numnodes allocnodes nodecount nodenum",
    "hosts": "hosts nodelist host hostname node nodename",
    "cpus": "cpus alloccpus ncpus numcpus cpunum",
    "cpu_milli": "cpumilli",
    "mem_limit_mib": "memlimitmib memorymib memmib",
    "alloc_tres": "alloctres",
    "req_tres": "reqtres",
    "alloc_gres": "allocgres",
    "req_gres": "reqgres",
}
_MEANINGS = {name: key for key, names in _SPELLINGS.items() for name in names.split()}
_RANKS = {name: rank for rank, name in enumerate(_MEANINGS)}
_GPU_COLUMNS = {"gpus", "gpu_milli", "alloc_tres", "req_tres", "alloc_gres", "req_gres"}
_ONLY_SACCT = {"jobidraw", "alloctres", "reqtres", "allocgres", "reqgres", "alloccpus"}
KNOWN_NAME = re.compile("|".join(sorted(_MEANINGS, key=len, reverse=True)), re.IGNORECASE)


def squeeze(name: str) -> str:
    """Case, punctuation and sacct's widths (`JobName%30`) do not matter."""
    return re.sub(r"%-?\d+$|[\W_]", "", plain(name).lower())


class Columns:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = [name.strip() for name in names]
        self.spellings = [squeeze(name) for name in names]
        self.places: dict[str, int] = {}
        for spelling in sorted(_MEANINGS.keys() & self.spellings, key=_RANKS.__getitem__):
            self.places.setdefault(_MEANINGS[spelling], self.spellings.index(spelling))
        self.from_sacct = "gpus" not in self.places and (
            not _ONLY_SACCT.isdisjoint(self.spellings) or "JobID" in self.names
        )
        for stand_in in ("alias",) if self.from_sacct else ("alias", "name"):
            if stand_in in self.places:
                self.places.setdefault("id", self.places[stand_in])

    @property
    def ignored(self) -> list[str]:
        read = set(self.places.values())
        return [name for at, name in enumerate(self.names) if at not in read and self.spellings[at]]

    @property
    def are_of_jobs(self) -> bool:
        """A GPU log may have a column for the job too, and a table of jobs one for a metric."""
        times = len(self.places.keys() & TIMES)
        if len(self.places) < 2 or any(name[:1].isdigit() for name in self.names):
            return False
        if log_columns.header_score(self.names):
            return times > 1 and "id" in self.places and not self._has_sample_times()
        return times > 0 or self.from_sacct or ("id" in self.places and len(self.places) > 3)

    def _has_sample_times(self) -> bool:
        meanings = log_columns.meanings_of(self.ignored)
        return any(meaning and meaning.role == "time" for meaning in meanings)

    def require_enough(self) -> None:
        has = self.places.keys()
        needs = (
            ("id" in has, "JobID", "id"),
            ("start" in has or {"end", "elapsed"} <= has, "Start", "start"),
            ("end" in has or "elapsed" in has, "End", "end"),
            (bool(has & _GPU_COLUMNS), "AllocTRES", "gpus"),
        )
        lacking = [sacct if self.from_sacct else own for met, sacct, own in needs if not met]
        if not lacking:
            return
        listed = f"the column{'s' * (len(lacking) > 1)} {', '.join(lacking)}"
        if self.from_sacct:
            raise BadInput(f"this sacct output lacks {listed}, which a job needs. {SACCT_ADVICE}")
        raise BadInput(
            f"this table of jobs lacks {listed}. If it has other names for them, give all its"
            " columns in order, such as --columns id,user,_,submit,start,end,gpus"
        )
