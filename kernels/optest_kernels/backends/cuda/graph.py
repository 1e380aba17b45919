"""Captures a sequence of calls as a CUDA graph, which one launch then runs whole."""

from collections.abc import Callable


class Graph:
    """What `work` queues on the current device. The arrays that it names must outlive the graph.

    `work` must have run once already: compiling is slow, and waiting is illegal, during a capture.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        from cupy import cuda

        # The graph keeps the addresses of its scratch arrays. From CuPy's own pool, that memory
        # would be handed to someone else as soon as each call had ended.
        self._scratch = cuda.MemoryPool()
        # The default stream cannot be captured. This one is kept, as cuDNN's handle still names it.
        self._stream = stream = cuda.Stream(non_blocking=True)
        with stream, cuda.using_allocator(self._scratch.malloc):
            stream.begin_capture()
            try:
                work()
            finally:
                self._graph = stream.end_capture()

    def launch(self) -> None:
        """Queue the work on the current stream."""
        self._graph.launch()


def is_capturing() -> bool:
    """Whether the current stream is being captured, as into a graph of the caller's own."""
    from cupy import cuda

    return bool(cuda.get_current_stream().is_capturing())
