"""A3C on CartPole, written for Linux. It does not import winsafe_mp, and needs no edit for Windows.

    python examples/a3c.py            on Linux
    winsafe-mp run examples/a3c.py    on Windows, or anywhere else

On Windows the first command fails with "cannot find context for 'fork'". If Windows does not find the
second, write `python -m winsafe_mp` in place of `winsafe-mp`.

Two workers update one shared model. The main process never trains: it plays with that model before and
after. Its reward goes from about 20 to over 100, of at most 500, and differs from run to run.
The weights are saved in runs/a3c. The comments marked "Linux" show what relies on fork.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import torch
import torch.multiprocessing as mp
from torch import nn

args = None  # Linux: main() sets this global, and a forked worker has the value that was set.


class ActorCritic(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2))
        self.critic = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 1))


def shared_adam(model):
    """Make an Adam whose state is in shared memory, so that all workers use the same."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
    for weight in model.parameters():
        optimizer.state[weight] = {
            "step": torch.zeros(()).share_memory_(),
            "exp_avg": torch.zeros_like(weight).share_memory_(),
            "exp_avg_sq": torch.zeros_like(weight).share_memory_(),
        }
    return optimizer


def train(rank, shared, optimizer):
    torch.manual_seed(rank)
    env, local = gym.make("CartPole-v1"), ActorCritic()
    observation, _ = env.reset(seed=rank)
    for update in range(1, args.updates + 1):
        local.load_state_dict(shared.state_dict())
        seen, actions, rewards, done = [], [], [], False
        while not done and len(rewards) < 50:
            seen.append(torch.as_tensor(observation))
            actions.append(choose(local, observation))
            observation, reward, terminated, truncated, _ = env.step(actions[-1])
            rewards.append(reward / 100)  # Small values are easier for the critic to learn.
            done = terminated or truncated

        returns, future = [], 0.0 if terminated else local.critic(torch.as_tensor(observation)).item()
        for reward in reversed(rewards):
            future = reward + 0.99 * future
            returns.insert(0, future)
        advantages = torch.tensor(returns) - local.critic(torch.stack(seen)).squeeze(1)
        choices = torch.distributions.Categorical(logits=local.actor(torch.stack(seen)))
        loss = advantages**2 - choices.log_prob(torch.tensor(actions)) * advantages.detach()

        local.zero_grad()
        loss.sum().backward()
        for mine, ours in zip(local.parameters(), shared.parameters(), strict=True):
            ours.grad = mine.grad
        optimizer.step()
        if done:
            observation, _ = env.reset()
        if update % 200 == 0:
            print(f"Worker {rank} has made {update} updates", flush=True)


@torch.no_grad()
def choose(model, observation):
    return torch.multinomial(model.actor(torch.as_tensor(observation)).softmax(0), 1).item()


def mean_reward(model, episodes=10):
    env, total = gym.make("CartPole-v1"), 0
    for seed in range(episodes):
        (observation, _), done = env.reset(seed=seed), False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(choose(model, observation))
            total, done = total + reward, terminated or truncated
    return total / episodes


def main():
    global args
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--updates", type=int, default=1000, help="by each worker")
    args = parser.parse_args()
    context = mp.get_context("fork")  # Linux: Windows has no fork.

    torch.manual_seed(0)
    torch.set_num_threads(1)  # One core for each worker.
    model = ActorCritic().share_memory()
    optimizer = shared_adam(model)
    print(f"Mean reward before: {mean_reward(model):.0f}", flush=True)
    Path("runs/a3c").mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), "runs/a3c/before.pt")

    def work(rank):  # Linux: a local function cannot be pickled, but a fork needs no pickle.
        train(rank, model, optimizer)

    workers = [context.Process(target=work, args=(rank,)) for rank in range(args.workers)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()

    steps = optimizer.state[model.actor[0].weight]["step"]
    print(f"Mean reward after {steps:.0f} updates: {mean_reward(model):.0f}")
    torch.save(model.state_dict(), "runs/a3c/after.pt")


if __name__ == "__main__":
    main()
