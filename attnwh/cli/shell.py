"""`attnwh sql` with no query: a prompt with history and completion."""

import signal
from pathlib import Path

import duckdb
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from attnwh.queries.formats import Format
from attnwh.queries.library import GLOSSARY, public_entries
from attnwh.support import AttnwhError, note
from attnwh.warehouse import Warehouse

HELP = "End each query with a semicolon. .ls lists the runs, .describe [NAME] explains the relations, and .quit exits."


def run(db: str | Path | None, format: Format | None, spreadsheet: bool = False) -> None:
    with Warehouse(db) as warehouse:
        _read_and_run(warehouse, format, spreadsheet)


def _read_and_run(warehouse: Warehouse, format: Format | None, spreadsheet: bool) -> None:
    warehouse.sql("SELECT 1")  # reports a wrong --db before the first prompt
    completer = WordCompleter(sorted({*public_entries(), *GLOSSARY}), ignore_case=True)
    prompt: PromptSession[str] = PromptSession(history=_history(), completer=completer, complete_while_typing=False)
    signal.set_wakeup_fd(-1)  # here Ctrl-C ends the query, and must not end the process
    note(HELP)
    text = ""
    while True:
        try:
            text += prompt.prompt("   ...> " if text else "attnwh> ") + "\n"
            if text.strip() in (".quit", ".exit"):
                return
            if not text.strip() or text.lstrip().startswith(".") or _is_complete(text):
                command, text = text.strip(), ""
                _run_command(warehouse, command, format, spreadsheet)
        except EOFError:
            return
        except KeyboardInterrupt:
            text = ""
        except AttnwhError as error:
            note(str(error))


def _run_command(warehouse: Warehouse, command: str, format: Format | None, spreadsheet: bool) -> None:
    match command.rstrip(";").split():
        case []:
            pass
        case [".ls"]:
            print(warehouse.ls())
        case [".describe", *name] if len(name) <= 1:
            print(warehouse.describe(*name))
        case [word, *_] if word.startswith("."):
            note(HELP)
        case _:
            warehouse.write(command, format=format, spreadsheet=spreadsheet)


def _is_complete(text: str) -> bool:
    """Return whether the last token is a semicolon, and not a string or comment that ends with one."""
    tokens = duckdb.tokenize(text)
    return bool(tokens) and text.encode()[tokens[-1][0] :].startswith(b";")


def _history() -> History:
    path = Path.home() / ".attnwh_history"
    try:
        path.touch(mode=0o600)
    except OSError:
        return InMemoryHistory()
    return FileHistory(path)
