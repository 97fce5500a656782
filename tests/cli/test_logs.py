import json
import logging
import logging.handlers

import pytest

from muxd.cli.logs import JsonFormatter
from muxd.cli.repeats import WithoutRepeats


def record(message, error=None):
    info = error and (type(error), error, None)
    return logging.LogRecord("muxd.test", logging.WARNING, "", 0, message, None, info)


class Log:
    def __init__(self):
        self.now = 0
        self._kept = logging.handlers.BufferingHandler(10_000)
        self.handler = WithoutRepeats(self._kept, lambda: self.now)

    def write(self, *messages):
        for message in messages:
            self.handler.handle(record(message))

    @property
    def lines(self):
        return [kept.getMessage() for kept in self._kept.buffer]


@pytest.fixture
def log():
    return Log()


def test_repeats_are_counted_after_a_minute(log):
    log.write("100%", "b", "100%")
    log.now = 59
    log.write("100%")
    assert log.lines == ["100%", "b"]
    log.now = 60
    log.handler.expire()
    assert log.lines[2:] == ["dropped 2 more of: 100%"]
    log.write("100%", "100%")
    log.handler.close()
    assert log.lines[3:] == ["100%", "dropped 1 more of: 100%"]


def test_the_oldest_line_makes_room_and_keeps_its_count(log):
    log.write("a", "a", *map(str, range(1000)), "a")
    assert log.lines[-3:] == ["dropped 1 more of: a", "999", "a"]


def test_another_exception_is_another_line(log):
    for text in "aab":
        log.handler.handle(record("failed", ValueError(text)))
    assert log.lines == ["failed", "failed"]


def test_an_exception_stays_on_one_json_line():
    line = JsonFormatter().format(record("a\nb", ValueError("c\nd")))
    fields = json.loads(line)
    assert line.isprintable()
    assert (fields["message"], fields["exception"]) == ("a\nb", "ValueError: c\nd")


async def test_the_daemon_logs_json(muxd, kubeconfig):
    listen = "--grpc-listen=127.0.0.1:0", "--http-listen=127.0.0.1:0"
    server = await muxd("serve", "--kubeconfig", kubeconfig, *listen, "--log-format=json")
    lines = await server.log_until("serving")
    server.process.terminate()
    code, _, rest = await server.finish()
    records = [json.loads(line) for line in lines + rest.splitlines()]
    assert code == 0
    assert {tuple(fields) for fields in records} == {("time", "level", "logger", "message")}
    assert ("info", "stopping on SIGTERM") in [(r["level"], r["message"]) for r in records]
