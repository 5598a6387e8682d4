"""Notes and progress bars."""

import threading

from attnwh.support.messages import note, progress


def test_bars_leave_no_threads_behind():
    progress("First", 1, "seq").close()
    before = set(threading.enumerate())
    for _ in range(5):
        progress("Again", 1, "seq").close()
    assert set(threading.enumerate()) <= before


def test_a_note_does_not_draw_a_bar_that_is_delayed(capsys):
    with progress("Delayed", 1, "seq", delay=3600), progress("Shown", 1, "seq"):
        note("Something happened.")
    said = capsys.readouterr().err
    assert ("Something happened." in said, "Shown" in said, "Delayed" in said) == (True, True, False)
