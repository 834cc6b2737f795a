"""Does seeded, random things to the files in the working folder, and prints all that it sees."""

import os
import random
import shutil
import stat

NAMES = ["a", "b", "c", "link"]


def make_tree(folder, seed):
    randomly = random.Random(seed)

    def fill(path, depth):
        os.mkdir(path)
        for name in NAMES[:3]:
            if depth and randomly.random() < 0.6:
                fill(f"{path}/{name}", depth - 1)
            elif randomly.random() < 0.7:
                with open(f"{path}/{name}", "w") as file:
                    file.write(f"real {randomly.random()}")
        os.symlink(randomly.choice(["a", "b/c", "gone"]), f"{path}/link")

    fill(folder, 2)


def describe(path):
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(path)
    if stat.S_ISDIR(status.st_mode):
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        return [
            (e.name, e.is_symlink(), e.is_dir(follow_symlinks=False), describe(e.path))
            for e in entries
        ]
    with open(path) as file:
        return file.read(), oct(status.st_mode)


def write(path, mode):
    with open(path, mode) as file:
        file.write("new")


def visit(folder, path):
    home = os.getcwd()
    os.chdir(folder)
    try:
        write(os.path.basename(path), "a")
        return os.path.relpath(os.getcwd(), home), sorted(os.listdir())
    finally:
        os.chdir(home)


def remove_through(folder, path):
    descriptor = os.open(folder, os.O_DIRECTORY)
    try:
        os.unlink(os.path.basename(path), dir_fd=descriptor)
    finally:
        os.close(descriptor)


OPERATIONS = {
    "write": lambda a, b: write(a, "w"),
    "append": lambda a, b: write(a, "a"),
    "create": lambda a, b: write(a, "x"),
    "update": lambda a, b: write(a, "r+"),
    "truncate": lambda a, b: os.truncate(a, 2),
    "chmod": lambda a, b: os.chmod(a, 0o750),
    "utime": lambda a, b: (os.utime(a, (5, 5)), os.stat(a).st_mtime),
    "mkdir": lambda a, b: os.mkdir(a),
    "makedirs": lambda a, b: os.makedirs(a),
    "unlink": lambda a, b: os.unlink(a),
    "rmdir": lambda a, b: os.rmdir(a),
    "rmtree": lambda a, b: shutil.rmtree(a),
    "rename": os.rename,
    "copy": lambda a, b: os.path.isfile(a) and not os.path.exists(b) and shutil.copy(a, b) and 1,
    "symlink": lambda a, b: os.symlink(os.path.basename(a), b),
    "realpath": lambda a, b: os.path.relpath(os.path.realpath(a)),
    "up": lambda a, b: os.path.exists(f"{a}/../{os.path.basename(b)}"),
    "slash": lambda a, b: os.path.exists(f"{a}/"),
    "describe": lambda a, b: describe(a),
    "chdir": visit,
    "dir_fd": remove_through,
}


def run(seed):
    randomly = random.Random(seed)
    for _ in range(150):
        name = randomly.choice(list(OPERATIONS))
        paths = ["/".join(randomly.choices(NAMES, k=randomly.randint(1, 3))) for _ in "ab"]
        start = randomly.choice(["", "./", f"{os.getcwd()}/"])
        try:
            outcome = OPERATIONS[name](*(start + path for path in paths))
        except OSError as error:
            # Of two faults in a rename, which one is reported is no promise of the kernel's.
            outcome = "failed" if name == "rename" else f"errno {error.errno}"
        print(seed, name, paths, outcome)
    print(seed, describe("."))


if __name__ == "__main__":
    top = os.getcwd()
    for name in sorted(os.listdir()):
        os.chdir(f"{top}/{name}")
        run(int(name))
