import io

import pytest

from memguard._display.terminal import rows, show, styled


def test_cells_line_up_and_only_the_last_wraps():
    text = rows(("数据", "one two three four five six"), ("a\x1b", "x" * 25), columns=27)
    assert text.splitlines() == [
        "数据   one two three four",
        "       five six",
        "a\\x1b  " + "x" * 20,
        "       xxxxx",
    ]


@pytest.mark.parametrize(
    ("env", "has_styles"),
    [
        ({}, False),
        ({"FORCE_COLOR": "1"}, True),
        ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, False),
        ({"FORCE_COLOR": "1", "TERM": "dumb"}, False),
    ],
)
def test_styles_are_only_for_a_terminal(env, has_styles, monkeypatch):
    for name in ("FORCE_COLOR", "NO_COLOR", "TERM"):
        monkeypatch.setenv(name, env.get(name, ""))
    show(styled("\x1b[31m", "bold"), stream=(stream := io.StringIO()))
    assert stream.getvalue() == ("\x1b[1m\\x1b[31m\x1b[0m\n" if has_styles else "\\x1b[31m\n")
