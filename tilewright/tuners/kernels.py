"""Tuning one kernel of the user's, over the generic space or the user's own."""

from functools import partial

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.checks import check_count, checked
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.verify import verify
from tilewright.compiler.records.database import Database
from tilewright.compiler.records.keys import accelerator_kernel_key, host_name, kernel_key
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.search.kernels import Judge, KernelSearch
from tilewright.compiler.search.spaces import Space, generic_space
from tilewright.compiler.search.stopwatch import Stopwatch
from tilewright.compiler.target import Progress
from tilewright.compiler.tensorize.registry import users_intrinsics
from tilewright.files import PathLike
from tilewright.modules.compilation import load_config, make_target
from tilewright.modules.tuning_pipeline import DEFAULT_TRIALS
from tilewright.tensorize_intrins.cpu import cpu_intrinsics
from tilewright.tuners.cycle_counter import CycleCounter


@checked
def tune_kernel(
    kernel: Kernel,
    space: Space | None = None,
    *,
    trials: int = DEFAULT_TRIALS,
    db: PathLike | None = None,
    device: str = "host",
    config: Config | PathLike | None = None,
    threads: int = 1,
    seed: int = 0,
    progress: Progress | None = None,
) -> Schedule:
    """The fastest schedule found, for `build`. `space` is a function that schedules a `Schedule`
    with some steps sampled; the host has a generic one. Trials that `db` has already count."""
    if device not in ("host", "sim"):
        raise TilewrightError(f"a kernel is tuned on 'host' or 'sim', not on '{device}'")
    if device == "sim" and space is None:
        raise TilewrightError("the generic space is for the host; give a space that tensorizes")
    check_count("trials", trials, least=0)
    check_count("threads", threads, least=1)
    verify(kernel)
    hardware = load_config(config)
    target = make_target(hardware, device, users_intrinsics(None, hardware))
    intrinsics = (*target.intrinsics, *cpu_intrinsics())
    judge: Judge
    # A winner here need not beat the automatic schedule, so models must not take it for a layer's.
    if device == "host":
        judge = Stopwatch(kernel, intrinsics, threads, must_beat_default=False)
        key = kernel_key(host_name(threads), "kernel", kernel)
    else:
        judge = CycleCounter(kernel, hardware)
        key = accelerator_kernel_key(kernel, target)
    space = space or partial(generic_space, threads=threads)
    with Database(db) as database:
        search = KernelSearch(kernel, space, judge, database, key, intrinsics, seed)
        search.run(trials, lambda: progress and progress("Tuning", len(search.trials), trials))
    if search.winner is None:
        reason = search.refusal or "none was tried, and the database has none"
        raise TilewrightError(f"no schedule of '{kernel.name}' was found: {reason}")
    return search.winner
