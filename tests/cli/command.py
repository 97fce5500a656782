"""The CLI as a child process, since signals, pipes and exit codes are part of what it does."""

import asyncio
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE

_PATIENCE = 30


class Command:
    def __init__(self, process):
        self.process = process

    @classmethod
    async def start(cls, arguments, *, stdout=PIPE, **options):
        command = (sys.executable, "-m", "muxd", *map(str, arguments))
        return cls(
            await asyncio.create_subprocess_exec(
                *command, stdin=DEVNULL, stdout=stdout, stderr=PIPE, **options
            )
        )

    async def line(self):
        line = await asyncio.wait_for(self.process.stdout.readline(), _PATIENCE)
        assert line, await self.finish()
        return line.decode().rstrip("\n")

    async def event(self):
        """The next line of `watch -o json` that is not a bookmark."""
        while (event := json.loads(await self.line()))["type"] == "BOOKMARK":
            pass
        return event

    async def log_until(self, text):
        """Standard error, through the first line that has the text."""
        lines = []
        while not lines or text not in lines[-1]:
            line = await asyncio.wait_for(self.process.stderr.readline(), _PATIENCE)
            assert line, lines
            lines.append(line.decode().rstrip("\n"))
        return lines

    async def finish(self):
        """The exit code, and what is left of standard output and error."""
        out, err = await asyncio.wait_for(self.process.communicate(), _PATIENCE)
        return self.process.returncode, (out or b"").decode(), err.decode()

    async def output(self):
        code, out, err = await self.finish()
        assert code == 0, err
        return out

    async def failure(self, expected_code):
        """The message of a command that must fail with one line and no output."""
        code, out, err = await self.finish()
        assert (code, out, err.count("\n"), err[:6]) == (expected_code, "", 1, "muxd: "), err
        return err[6:-1]

    async def kill(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.finish()
