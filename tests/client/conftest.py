from tests.client.fixtures import daemon, kubeconfig, sim, socket_path, start_daemon  # noqa: F401
