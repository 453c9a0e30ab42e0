"""The simulated teams, and what their jobs do with a GPU."""

from typing import NamedTuple


class Load(NamedTuple):
    """Shares from 0 to 1, and the seconds between pauses such as checkpoints."""

    util: float
    sm: float
    tensor: float
    fp64: float
    dram: float
    memory: float
    link: float  # of NVLink, for a job of several GPUs
    cpu: float  # of the job's CPUs
    period: float


IDLE = Load(0, 0, 0, 0, 0, 0, 0, 0.01, 1000)
_DENSE = Load(0.99, 0.84, 0.6, 0, 0.38, 0.93, 0.3, 0.3, 420)
_SHARDED = Load(0.98, 0.66, 0.36, 0, 0.3, 0.8, 0.8, 0.3, 600)
_TRAINING = Load(0.92, 0.62, 0.28, 0, 0.33, 0.62, 0.15, 0.5, 150)
_DECODING = Load(0.95, 0.58, 0.12, 0, 0.72, 0.85, 0.05, 0.15, 900)
_STENCIL = Load(0.97, 0.71, 0, 0.22, 0.7, 0.35, 0.1, 0.2, 900)
_SOLVER = Load(0.98, 0.8, 0, 0.64, 0.35, 0.45, 0.1, 0.2, 700)
_STARVED = Load(0.34, 0.19, 0.08, 0, 0.12, 0.55, 0.03, 0.99, 47)
_SPINNING = Load(1, 0.07, 0, 0.02, 0.02, 0.3, 0.02, 0.4, 1000)
_SLIGHT = Load(0.24, 0.09, 0.02, 0, 0.04, 0.08, 0, 0.1, 31)


class Workflow(NamedTuple):
    team: str
    name: str
    weight: float  # among submissions
    sizes: tuple[int, ...]  # GPUs, each as likely
    hours: float  # the median run time
    load: Load
    # The chance of each kind of waste that is not in the load itself:
    never_starts: float = 0.01
    stalls: float = 0.03
    uses_one_gpu: float = 0.0


WORKFLOWS = (
    Workflow("sim-language", "pretrain", 4, (16, 16, 32), 20, _DENSE),
    Workflow("sim-language", "sharded-finetune", 6, (8, 16), 10, _SHARDED),
    Workflow("sim-language", "evaluate", 10, (1, 2, 4), 5, _DECODING),
    Workflow("sim-vision", "detector", 14, (4, 8, 8), 12, _TRAINING),
    Workflow("sim-vision", "video-loader", 6, (4, 8), 10, _STARVED),
    Workflow("sim-climate", "ocean-model", 6, (8, 8, 16), 14, _STENCIL),
    Workflow("sim-climate", "coupled-run", 3, (8,), 10, _SPINNING),
    Workflow("sim-chemistry", "ab-initio", 8, (4, 8), 12, _SOLVER),
    Workflow("sim-chemistry", "docking", 5, (8,), 8, _TRAINING, uses_one_gpu=0.6),
    Workflow("sim-chemistry", "screening", 10, (1,), 8, _SLIGHT),
    Workflow("sim-robotics", "policy-search", 7, (2, 4, 8), 14, _TRAINING, stalls=0.4),
    Workflow("sim-robotics", "notebook", 8, (1, 1, 2), 8, _SLIGHT, never_starts=0.6),
)
TEAMS = tuple(dict.fromkeys(workflow.team for workflow in WORKFLOWS))
