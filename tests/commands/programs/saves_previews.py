import numpy
from matplotlib.image import imsave

if __name__ == "__main__":
    for _ in range(3):
        imsave("curframe_0.jpeg", numpy.zeros((4, 4)))
