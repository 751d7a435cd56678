import re
import subprocess
import sys

import pytest

from support.shared import ROOT
from support.torch_examples import require_fashion_mnist, require_timms_weights

pytestmark = pytest.mark.full


def printed_by(example):
    command = [sys.executable, ROOT / "examples" / example]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_fashion_mnist_mlp_stays_within_one_point():
    require_fashion_mnist()
    exact, quantised = map(float, re.findall(r"([\d.]+)%", printed_by("fashion_mnist.py")))
    assert exact > 80
    assert quantised >= exact - 1


def test_timms_resnet18_keeps_its_logits():
    require_timms_weights()
    assert float(re.search(r"cosine ([\d.]+)", printed_by("timm_resnet18.py"))[1]) > 0.99
