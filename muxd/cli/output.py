"""Standard output and error, for readers that may be slow, gone, or a terminal."""

import contextlib
import os
import select
import stat
import sys
import threading

import click


def printable(text: str) -> str:
    """Escape whatever could start a line, move the cursor or reverse the text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def warn(message: str) -> None:
    with contextlib.suppress(OSError):
        click.echo(f"muxd: {printable(message)}", err=True)


def write_line(line: str | bytes) -> None:
    """Unbuffered, so that a reader gets each line at once and none is left to fail at exit."""
    if sys.stdout is None:
        raise click.ClickException("cannot write the output: it is closed")
    if isinstance(line, str):
        line = line.encode(sys.stdout.encoding, "backslashreplace")
    rest = memoryview(line + b"\n")
    while rest:
        try:
            rest = rest[os.write(sys.stdout.fileno(), rest) :]
        except BlockingIOError:
            select.select([], [sys.stdout], [])
        except (BrokenPipeError, ConnectionResetError):
            raise click.exceptions.Exit(0) from None
        except OSError as error:
            raise click.ClickException(f"cannot write the output: {error.strerror}") from None


def exit_with_reader() -> None:
    """Exit when a pipe's reader does. On a quiet stream, the next write could be hours away."""

    def wait() -> None:
        poll = select.poll()
        poll.register(sys.stdout, select.POLLERR)
        poll.poll()
        os._exit(0)

    if sys.stdout and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
        threading.Thread(target=wait, name="stdout-reader", daemon=True).start()
