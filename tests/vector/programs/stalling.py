import winsafe_mp
from tests.vector.envs import Faulty
from winsafe_mp.gymnasium import AsyncVectorEnv

winsafe_mp.install(stall_report=1)
AsyncVectorEnv([Faulty, lambda: Faulty(fault="hang")], workers=1).step([0, 0])
