"""The accelerator as a core for your own LiteX SoC. It needs the `soc` extra."""

from tilewright.hw_rtl.soc.tools import litex_versions

litex_versions()  # It says what to install, which the import below would not.

from tilewright.hw_rtl.soc.core import Accelerator, add_accelerator  # noqa: E402

__all__ = ["Accelerator", "add_accelerator"]
