"""`muxd kubeconfig`."""

import json
from pathlib import Path

import click

from muxd.cli.output import write_line
from muxd.config import Address, ConfigError, load, values

_TEMPLATE = """\
apiVersion: v1
kind: Config
current-context: muxd
clusters:
- name: muxd
  cluster:
    server: {server}
contexts:
- name: muxd
  context:
    cluster: muxd
    user: muxd
    namespace: {namespace}
users:
- name: muxd
  user: {{}}"""


@click.command("kubeconfig")
@click.option(
    "--http-listen", metavar="ADDR", help="As given to muxd serve. Default: 127.0.0.1:7080."
)
@click.option(
    "--config", "file", metavar="FILE", type=Path, help="Take the address from these settings."
)
@click.option(
    "-n",
    "--namespace",
    metavar="NS",
    type=values.namespace,
    default="default",
    help="The namespace of requests that name none.",
)
def command(*, http_listen: str | None, file: Path | None, namespace: str) -> None:
    """Print a kubeconfig that points at muxd.

    It holds no credentials, and the daemon need not be running.

    \b
      muxd kubeconfig > muxd.kubeconfig
      kubectl --kubeconfig muxd.kubeconfig get pods
    """
    # Where gRPC listens is not known here, so its default must not clash with the address.
    flags = {"grpc_listen": "127.0.0.1:0"}
    if http_listen is not None:
        flags["http_listen"] = http_listen
    try:
        write_line(kubeconfig_for(load(file, flags).http_listen, namespace))
    except ConfigError as error:
        raise click.UsageError(str(error)) from None


def kubeconfig_for(address: Address, namespace: str = "default") -> str:
    """Raises ConfigError if clients could not reach the address."""
    advice = "give muxd serve and this command the same --http-listen HOST:PORT"
    if address.path:
        raise ConfigError(f"a kubeconfig cannot name a Unix socket ({address}): {advice}")
    if not address.port:
        raise ConfigError(f"a kubeconfig cannot name port 0, which means any free port: {advice}")
    # Always quoted: kubectl would read the namespaces `y` and `1e3` as a boolean and a number.
    return _TEMPLATE.format(server=json.dumps(f"http://{address}"), namespace=json.dumps(namespace))
