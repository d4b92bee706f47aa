import multiprocessing
import os


def work(link):
    from PIL import Image

    for _ in range(30):
        Image.new("RGB", (8, 8)).save("preview_1.jpg")
        open("next", "w").close()
        os.replace("next", "preview_1.jpg")
    link.send("finished")


if __name__ == "__main__":
    near, far = multiprocessing.Pipe()
    multiprocessing.Process(target=work, args=(far,)).start()
    print(near.recv())
