"""A job's own numbers for its GPUs must not put its metrics on a neighbour's."""

import pytest

from fastcol.client import sender


@pytest.mark.parametrize(
    ("variables", "stored"),
    [
        ({}, [0, 1, 2, 3]),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, [0, 1, 2, 3]),
        ({"CUDA_VISIBLE_DEVICES": "2, 3"}, [2, 3]),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, [0, 1, 2, 3]),
        ({"CUDA_VISIBLE_DEVICES": "0", "SLURM_JOB_GPUS": "3"}, [1, 2, 3]),
        ({"NVIDIA_VISIBLE_DEVICES": "GPU-1a,GPU-2b"}, [2, 3]),
        ({"NVIDIA_VISIBLE_DEVICES": "all"}, [0, 1, 2, 3]),
    ],
)
def test_cudas_number_for_another_gpu_is_rejected(variables, stored, monkeypatch, caplog, request):
    for name in sender._OWN_GPUS:
        monkeypatch.setenv(name, variables.get(name, ""))
    sender._is_cuda_index.cache_clear()
    request.addfinalizer(sender._is_cuda_index.cache_clear)
    batches = []
    with sender.Sender(batches.append, "n1", 1) as one:
        for gpu in [0, 1, 2, 3] * 2:
            one.record({"loss": 1}, gpu=gpu)
    assert sorted({record.entity for batch in batches for record in batch.records}) == stored
    assert one.rejected == 2 * caplog.text.count("give the UUID") == 2 * (4 - len(stored))
