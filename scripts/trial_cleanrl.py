"""A trainer in the style of CleanRL, for trial_night.py. It knows nothing of winsafe_mp."""

import itertools
import multiprocessing

import gymnasium as gym


def make_env():
    return gym.make("CartPole-v1")


if __name__ == "__main__":
    import torch  # Here, so that the workers start quickly.
    from torch import nn

    torch.set_num_threads(1)
    envs = gym.vector.AsyncVectorEnv([make_env] * 2)
    agent = nn.Sequential(nn.Linear(4, 700), nn.Tanh(), nn.Linear(700, 700), nn.Tanh(), nn.Linear(700, 2))
    optimizer = torch.optim.Adam(agent.parameters(), lr=1e-5)
    observations, _ = envs.reset(seed=1)
    print("workers", *(each.pid for each in multiprocessing.active_children()), flush=True)
    for update in itertools.count(1):
        loss = 0
        for _ in range(8):
            policy = torch.distributions.Categorical(logits=agent(torch.as_tensor(observations)))
            actions = policy.sample()
            observations, rewards, ends, _, _ = envs.step(actions.numpy())
            loss -= (policy.log_prob(actions) * torch.as_tensor(rewards - 10 * ends)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        torch.save({"agent": agent.state_dict(), "optimizer": optimizer.state_dict()}, f"model_{update}.pt")
        with open("progress.csv", "a") as file:
            file.write(f"{update},{loss.item()}\n")
        print("update", flush=True)
