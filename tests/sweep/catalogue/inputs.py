"""Set-up code that several fields share."""

TEXT = "text = ' '.join(str(n * 7919 % 100_003) for n in range(300_000))\n"
WORDS = TEXT + "words = text.split()\n"
LINES = "lines = [' '.join(f'w{n * k % 9973}' for k in range(30)) for n in range(3000)]\n"
RECORDS = (
    "records = [{'id': n, 'text': f'wörd {n} ' * 12, 'tags': [n, n / 4]} for n in range(40_000)]\n"
)
CSV = "csv = b'a,b,c\\n' + b''.join(b'%d,w%d,1.5\\n' % (n, n % 999) for n in range(500_000))\n"
JSON_LINES = (
    """jsonl = b''.join(b'{"a":%d,"b":"%s"}\\n' % (n, b'w%d ' % n * 25) for n in range(50_000))\n"""
)
BLOB = "blob = b''.join(b'%07d ' % n * 512 for n in range(5000))\n"  # 20 MB that compress quickly
NUMPY = "import io, numpy as np; rng = np.random.default_rng(0)\n"
INTEGERS = NUMPY + "a = rng.integers(0, 10**6, 10**6)\n"
MATRIX = NUMPY + "m = rng.integers(0, 9, (1500, 1500)).astype(float)\n"  # its sums are exact
