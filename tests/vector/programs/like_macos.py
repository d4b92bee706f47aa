import resource
import warnings

import psutil

from tests.vector.envs import Faulty
from winsafe_mp._vector import wakeup
from winsafe_mp.gymnasium import AsyncVectorEnv

wakeup.USE_SEMAPHORES = False
warnings.simplefilter("ignore")
before = psutil.Process().num_fds()
resource.setrlimit(resource.RLIMIT_NOFILE, (before + 20, 256))
envs = AsyncVectorEnv([Faulty] * 12, context="fork", restarts=1)
print((psutil.Process().num_fds() - before) // 12, envs.step([0] * 12)[0].sum())
envs.processes[3].kill()
print([envs.step([0] * 12)[1].sum().item() for _ in range(3)])
