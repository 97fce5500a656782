"""What the Go modules ask of their users, and that the two builds are what they claim."""

import json
import re
import shutil
import subprocess

import pytest

from tests.harness import go
from tests.harness.tools import ROOT

GO, KUBERNETES = "1.24", "v0.33.0"

pytestmark = pytest.mark.skipif(not shutil.which("go"), reason="install Go")


def output(*arguments):
    return subprocess.run(["go", *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


def go_mod(module):
    return json.loads(output("mod", "edit", "-json", ROOT / module / "go.mod"))


def requirements(module):
    return {required["Path"]: required["Version"] for required in go_mod(module)["Require"]}


def kubernetes_releases(versions):
    """The versions of the modules that are released with Kubernetes, unlike klog and utils."""
    return {v for path, v in versions.items() if re.match(r"k8s\.io/\S+ v0\.[1-9]", f"{path} {v}")}


@pytest.mark.parametrize("module", go.modules_for_users())
def test_a_module_asks_for_no_more_than_the_floor(module):
    """A requirement is a minimum, so it would raise the version of whoever imports the module."""
    assert go_mod(module)["Go"] in (GO, f"{GO}.0")
    assert "Toolchain" not in go_mod(module)
    assert kubernetes_releases(requirements(module)) == {KUBERNETES}


def test_the_modules_agree_on_every_version():
    """Otherwise one asks for more than Kubernetes does, and all above it is compiled twice."""
    asked = {}
    for module in go.modules_for_users():
        for path, version in requirements(module).items():
            asked.setdefault(path, {})[module] = version
    assert {path: by for path, by in asked.items() if len(set(by.values())) > 1} == {}


def built_with(deps):
    """The example server links the SDK, viewrest and all that they need."""
    info = output("version", "-m", go.build("examples/apiserver", deps))
    versions = dict(re.findall(r"(?m)^\tdep\t(\S+)\t(\S+)", info))
    return re.search(r": go(\d+\.\d+)", info)[1], kubernetes_releases(versions)


def test_the_floor_is_built_with_the_floor():
    assert built_with("floor") == (GO, {KUBERNETES})


def test_the_newest_is_built_with_what_hack_newest_pins():
    toolchain, releases = built_with("newest")
    assert toolchain != GO
    assert releases == {requirements("hack/newest")["k8s.io/apiserver"]} != {KUBERNETES}
