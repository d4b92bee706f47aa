"""Print whether an env's worker has imported this script: imported_or_not.py VARIANT.

No line of the top level may have an effect. That would have the script imported in any case.
"""

import functools
import sys
import wave  # noqa: F401 - a worker has it only if it imports the script.

from tests.vector.envs import Faulty
from winsafe_mp.gymnasium import AsyncVectorEnv


class Looking(Faulty):
    def has_imported_the_script(self):
        return "wave" in sys.modules


@functools.cache  # Plain pickle can send this only by name.
def cached():
    return Looking()


if __name__ == "__main__":
    options = {"import_main": True} if sys.argv[1] == "asked" else {}
    envs = AsyncVectorEnv([cached if sys.argv[1] == "cached" else Looking], **options)
    print(*envs.call("has_imported_the_script"))
    envs.close()
