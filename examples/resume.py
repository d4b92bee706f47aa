"""A plain PyTorch trainer that can be killed at any moment, and goes on when you start it again.

    python examples/resume.py

It learns CartPole by REINFORCE in 200 episodes, and the reward goes from about 30 to over 300. Every 20
episodes it saves a checkpoint in runs/resume. End it half way, with Ctrl-C or by closing the window, and type
the same command. It prints "Resuming after episode ...", and ends with exactly the weights of a run that was
never stopped. To start afresh, delete runs/resume.

The resuming is ordinary PyTorch. What winsafe_mp adds is that a kill in the middle of torch.save leaves no
broken checkpoint, and that on Windows a save waits while a virus scanner has the file open.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import torch
from torch import nn

import winsafe_mp

winsafe_mp.install()


def train_one_episode(env, policy, optimizer):
    """Play one episode, learn from it, and return its reward."""
    # The env's seed comes from torch, so torch's random state is the only one that a checkpoint needs.
    observation, _ = env.reset(seed=torch.randint(2**31, ()).item())
    log_probs, rewards, done = [], [], False
    while not done:
        choices = torch.distributions.Categorical(logits=policy(torch.as_tensor(observation)))
        action = choices.sample()
        observation, reward, terminated, truncated, _ = env.step(action.item())
        log_probs.append(choices.log_prob(action))
        rewards.append(reward)
        done = terminated or truncated

    returns, future = [], 0.0
    for reward in reversed(rewards):
        future = reward + 0.99 * future
        returns.insert(0, future)
    returns = torch.tensor(returns)
    advantages = (returns - returns.mean()) / (returns.std() + 1e-8)

    optimizer.zero_grad()
    loss = -(torch.stack(log_probs) * advantages).sum()
    loss.backward()
    optimizer.step()
    return sum(rewards)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--episodes", type=int, default=200, help="in all, with those of earlier runs")
    parser.add_argument("--save-every", type=int, default=20, help="episodes between two checkpoints")
    args = parser.parse_args()
    folder = Path("runs/resume")
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    torch.set_num_threads(1)  # More threads only slow so small a network down.
    env = gym.make("CartPole-v1")
    policy = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2))
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.003)
    episode = 0

    # The numbers in the names have leading zeros, so the last name is the newest.
    paths = sorted(folder.glob("checkpoint_*.pt"))
    if paths:
        checkpoint = torch.load(paths[-1])
        policy.load_state_dict(checkpoint["policy"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        torch.set_rng_state(checkpoint["random_state"])
        episode = checkpoint["episode"]
        print(f"Resuming after episode {episode}")

    rewards = []
    while episode < args.episodes:
        rewards.append(train_one_episode(env, policy, optimizer))
        episode += 1
        if episode % args.save_every == 0:
            # Without any one of these, a resumed run would differ from one that was never stopped.
            checkpoint = {
                "policy": policy.state_dict(),
                "optimizer": optimizer.state_dict(),
                "random_state": torch.get_rng_state(),
                "episode": episode,
            }
            torch.save(checkpoint, folder / f"checkpoint_{episode:08}.pt")
            mean = sum(rewards) / len(rewards)
            print(f"Saved after episode {episode}, mean reward {mean:.0f}", flush=True)
            rewards.clear()

    torch.save(policy.state_dict(), folder / "policy.pt")
    print(f"Finished after episode {episode}. The weights are in {folder / 'policy.pt'}")


if __name__ == "__main__":
    main()
