"""What the PyTorch examples need, which a machine may lack."""

from pathlib import Path

import pytest


def require_fashion_mnist():
    pytest.importorskip("torch", reason="needs the torch extra")
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")


def require_timms_weights():
    pytest.importorskip("torch", reason="needs the torch extra")
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(
            "timm/resnet18.a1_in1k", "model.safetensors"
        )
    except OSError as error:
        pytest.skip(f"cannot download timm/resnet18.a1_in1k: {error}")
