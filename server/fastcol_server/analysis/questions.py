"""Every question under `/api/v1`."""

from fastcol_server.analysis.artefacts import ARTEFACTS
from fastcol_server.analysis.fabric.listing import MAP
from fastcol_server.analysis.fabric.ports import FABRIC
from fastcol_server.analysis.incidents import ALERT_QUESTIONS
from fastcol_server.analysis.jobs.questions import HOLDS, JOB, JOBS, with_summaries
from fastcol_server.analysis.plan.question import PLAN
from fastcol_server.analysis.probes import PROBES
from fastcol_server.analysis.runs.questions import run_questions
from fastcol_server.analysis.site import SITE
from fastcol_server.analysis.usage.question import USAGE
from fastcol_server.analysis.why.question import WHY
from fastcol_server.query.answers import SERIES_QUESTIONS, Question
from fastcol_server.query.custom import CUSTOM_METRICS


def all_questions(patience_s: float) -> dict[str, Question]:
    """`patience_s` is how long a list may wait for job summaries that are due."""
    return {
        **SERIES_QUESTIONS,
        **ALERT_QUESTIONS,
        "custom_metrics": CUSTOM_METRICS,
        "site": SITE,
        "jobs": with_summaries(JOBS, patience_s),
        "job": JOB,
        "why": WHY,
        "holds": HOLDS,
        "artefacts": ARTEFACTS,
        "map": MAP,
        "fabric": FABRIC,
        **run_questions(10 * patience_s),
        "usage": USAGE,
        "probes": PROBES,
        "plan": with_summaries(PLAN, 10 * patience_s),
    }
