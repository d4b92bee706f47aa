import os
import shutil

import winsafe_mp


def refuse(*paths):
    raise OSError(5, "injected")


os.replace = os.link = shutil.copyfile = refuse
for writing in (winsafe_mp.atomic_write("model.zip"), winsafe_mp.atomic_path("model.zip")):
    try:
        with writing as new:
            (new.write if hasattr(new, "write") else new.write_text)("new")
    except OSError as error:
        print(error.saved_as)
