"""An env that shows the settings which a script may have changed."""

import argparse
import xml

import gymnasium as gym
import numpy as np

CONFIG, parser = {"size": 1}, argparse.ArgumentParser()


class Env(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def look(self):
        return CONFIG | vars(parser.parse_args([])), xml.dom and np.geterr()["divide"]
