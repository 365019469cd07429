"""Run every kernel's example under the sanitizer that the caller has preloaded.

Arguments: the sanitizer, then optionally a piece of the kernels' source and its replacement.
"""

import sys

import pytest
import torch

from gaittorch.evaluation.diagnosis import KERNELS
from tests import host_cuda

sanitizer, *fault = sys.argv[1:]
torch.set_num_threads(1)
for kernel in KERNELS:
    kernel.source = kernel.source.replace(*fault) if fault else kernel.source
launched = host_cuda.install(pytest.MonkeyPatch(), (f"-fsanitize={sanitizer}",))
for kernel in KERNELS:
    kernel.verify(torch.device("cpu"))
print(*sorted(set(launched)))
