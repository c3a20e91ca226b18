"""Takes turns on a key with redis-py's Lock, and marks them in a journal until the stop file exists."""

import sys
import time
from pathlib import Path

import redis


def main(kind: str, url: str, key: str, journal: str, stop: str) -> None:
    client = redis.RedisCluster.from_url(url) if kind == "cluster" else redis.Redis.from_url(url)
    with open(journal, "a", buffering=1) as marks:
        while not Path(stop).exists():
            # Raises on leaving if the key is no longer its own.
            with client.lock(key, timeout=60):
                marks.write("start python\n")
                time.sleep(0.1)
                marks.write("end python\n")
            time.sleep(0.02)


if __name__ == "__main__":
    main(*sys.argv[1:])
