"""Seeded damage to a file's bytes, or to its values."""

import json
import traceback
from copy import deepcopy
from random import Random

import numpy as np

import tilewright as tw

_WORDS = (0, 1, 2, 3, 7, 255, 65_536, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1)
_STRANGE = [None, True, -1, 0, 1, 10**400, 1e-320, 1e308, float("nan"), "", "\ud800", [], {}, [[]]]


def damaged(data, count, alphabet=None, seed=0):
    """`count` copies, each cut short or with a few bytes, words or characters changed."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(random.integers(1, 4)):
            at, choice = random.integers(len(data)), random.random()
            if alphabet:
                copy[at : at + random.integers(2)] = [random.choice(list(alphabet))]
            elif choice < 0.5:
                copy[at] = random.integers(256)
            else:
                at -= at % 4
                copy[at : at + 4] = int(random.choice(_WORDS)).to_bytes(4, "little")
        yield bytes(copy[: random.integers(len(data))] if random.random() < 0.05 else copy)


def altered(data, count, values=_STRANGE, seed=0):
    """`count` copies of some JSON, each with one value gone or replaced."""
    generator = Random(seed)
    for _ in range(count):
        node = root = deepcopy(data)
        while True:
            key = generator.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], dict | list) and node[key]) or generator.random() < 0.1:
                break
            node = node[key]
        if generator.random() < 0.2:
            del node[key]
        else:
            node[key] = generator.choice(values)
        yield json.dumps(root).encode()


def assert_read_or_refused(copies, path, read):
    """It tries them all, so that one run shows each way of failing."""
    refused, crashes = 0, {}
    for number, copy in enumerate(copies):
        path.write_bytes(copy)
        try:
            read(path)
        except tw.TilewrightError:
            refused += 1
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1][:2]
            crashes.setdefault(place, f"copy {number}: {traceback.format_exc(limit=-4)}")
    assert not crashes, "\n".join(crashes.values())
    assert refused
