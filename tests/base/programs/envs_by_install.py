"""Print how many processes four envs get, and whether one that fails is rebuilt."""

import gymnasium

import winsafe_mp

winsafe_mp.install(workers=2, restarts=1, step_timeout=100)


class Fails(gymnasium.Wrapper):
    def step(self, action):
        if action:
            raise KeyError("once")
        return super().step(action)


if __name__ == "__main__":
    envs = gymnasium.vector.AsyncVectorEnv([lambda: Fails(gymnasium.make("CartPole-v1"))] * 4)
    envs.reset()
    print(len(envs.processes), envs.step([0, 1, 0, 0])[4]["restarted"].tolist())
    envs.close()
