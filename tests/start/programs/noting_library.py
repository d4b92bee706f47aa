"""It notes which process imports it. So a worker is warm if its pid was noted before its start."""

import os
import time

print("library imported", flush=True)
SETTING = os.environ.get("SETTING")
time.sleep(float(os.environ.get("IMPORT_SECONDS", 0)))
open(os.path.join(os.environ["MARKS"], str(os.getpid())), "w").close()
