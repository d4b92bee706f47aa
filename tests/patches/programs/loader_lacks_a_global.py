from torch.utils.data import DataLoader


def scaled(batch):
    return batch[0] * SCALE


def load(how):
    return list(DataLoader([7], num_workers=1, collate_fn=scaled, multiprocessing_context=how))


if __name__ == "__main__":
    SCALE = 2
    print(load("fork"))
    load("spawn")
