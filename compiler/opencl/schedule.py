"""The default schedule for a GPU: one thread for each element of each tensor that is stored."""

from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import blocks
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.inlining import inline_stages
from tilewright.compiler.schedule.tree import is_scheduled

_THREADS_PER_BLOCK = 64


def schedule_for_opencl(kernel: Kernel) -> Kernel:
    """A kernel that is scheduled already is left as it is."""
    if is_scheduled(kernel):
        return kernel
    s = Schedule(kernel)
    inline_stages(s)
    for block in blocks(s.kernel.body):
        loops = s.loops(block.name)
        if spatial := [loop for loop in loops if not loop.reduces]:
            s.reorder(*spatial, *(loop for loop in loops if loop.reduces))
            # Neighbouring threads store neighbouring elements, which a GPU merges into one access.
            group, thread = s.split(s.fuse(*spatial), _THREADS_PER_BLOCK)
            s.bind(group, "block.x")
            s.bind(thread, "thread.x")
    return s.kernel
