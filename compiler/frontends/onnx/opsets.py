"""Which versions of ONNX's operators the handlers were written for."""

import onnx

from tilewright.accel.errors import TilewrightError

OLDEST_OPSET = 7
NEWEST_OPSET = 29
QONNX_DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")
"""The second and third are earlier names of the first."""

_NEWEST_BY_DOMAIN = {"com.microsoft": 1} | dict.fromkeys(QONNX_DOMAINS, 2)


def plain_domain(domain: str) -> str:
    """The standard domain has two names."""
    return "" if domain == "ai.onnx" else domain


def versions(model: onnx.ModelProto) -> dict[str, int]:
    return {plain_domain(each.domain): each.version for each in model.opset_import}


def standard_opset(model: onnx.ModelProto) -> int:
    """As in onnxruntime, a model that names only other domains has the newest standard opset."""
    if not model.opset_import:
        raise TilewrightError(
            "it names no opset, so its operators have no meaning; export it again"
        )
    opset = versions(model).get("", min(NEWEST_OPSET, onnx.defs.onnx_opset_version()))
    if opset < OLDEST_OPSET:
        raise TilewrightError(
            f"it uses opset {opset} and the oldest supported is {OLDEST_OPSET}; "
            "upgrade it with onnx.version_converter"
        )
    if opset > max(NEWEST_OPSET, onnx.defs.onnx_opset_version()):
        raise TilewrightError(
            f"it uses opset {opset} and the newest supported is {NEWEST_OPSET}; "
            f"export it with opset {NEWEST_OPSET} or older"
        )
    return opset


def check_version(node: onnx.NodeProto, imported: dict[str, int]) -> None:
    """A later opset may give an operator a new meaning with no new attribute, as 13 did Softmax."""
    domain = plain_domain(node.domain)
    newest = _NEWEST_BY_DOMAIN.get(domain, 1) if domain else NEWEST_OPSET
    opset = imported.get(domain, newest)
    if opset > newest and (domain or differs_between(node.op_type, newest, opset)):
        raise TilewrightError(
            f"its form in opset {opset} is not supported; export it with opset {newest} or older"
        )


def differs_between(op_type: str, first: int, second: int) -> bool:
    """Whether a standard operator was added or changed between two opsets."""

    def since(opset: int) -> int | None:
        if not onnx.defs.has(op_type, opset):
            return None
        return int(onnx.defs.get_schema(op_type, opset).since_version)

    return first != second and since(first) != since(second)
