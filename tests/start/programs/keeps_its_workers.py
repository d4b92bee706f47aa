import multiprocessing as mp
import sys


class Trainer:
    def __init__(self):
        self.manager, self.workers = mp.Manager(), []
        self.scores = self.manager.list()

    def start(self, target):
        self.workers.append(mp.Process(target=target))
        self.workers[-1].start()
        self.workers[-1].join()

    def play(self):
        self.scores.append(len(self.workers))

    def start_another(self):
        self.start(self.play)

    def use_a_sibling(self):
        try:
            self.workers[0].join()
        except Exception as error:
            print(error)


if __name__ == "__main__":
    mp.set_start_method(sys.argv[1])
    trainer = Trainer()
    for target in trainer.play, trainer.start_another, trainer.use_a_sibling:
        trainer.start(target)
    print(list(trainer.scores))
