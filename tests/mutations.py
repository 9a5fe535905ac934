"""Damages a file's bytes at random: mostly a word or a number, so that the rest still parses."""

import re

_TOKEN = re.compile(rb'"[^"\n]*"|-?[\d.]+(?:e-?\d+)?|\w+')
_NUMBERS = b"""0 1 2 3 7 -1 64 4096 65536 1000003 2147483647 4294967296 99999999999999999999 0.0
    -0.5 1e-320 1e-9 1e15 1e308 1e999""".split()
_ODD = [
    *b'null true nan NaN [] {} [[]] [0] [1,2,3] {"a":1} "" "~x" "../.." "a.py:b" "a.tvmb"'.split(),
    *(rb'"\u0000"', rb'"\ud800"', rb'"\u001b[2J"', b'"<b>$x$"', b'"sm_x"', '"²网"'.encode()),
    *(b"9" * 400, b"9" * 5000, b'"' + b"x" * 5000 + b'"', b"[" * 3000 + b"]" * 3000),
]


def mutated(content, random):
    for _ in range(random.choice([1, 1, 1, 2, 3, 6])):
        tokens, kind = list(_TOKEN.finditer(content)), random.random()
        numbers = [token for token in tokens if token[0][-1:].isdigit()]
        if kind < 0.5 and numbers:
            (start, stop), new = random.choice(numbers).span(), random.choice(_NUMBERS)
        elif kind < 0.8 and tokens:
            start, stop = random.choice(tokens).span()
            new = random.choice(random.choice([_ODD, [token[0] for token in tokens]]))
        else:
            start, other = (random.randrange(len(content) + 1) for _ in range(2))
            stop = start + random.choice([0, 1, 1, 4, 40])
            new = random.choice([b"", random.randbytes(stop - start), content[other : other + 40]])
        content = content[:start] + new + content[stop:]
    return content
