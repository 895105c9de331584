# Giving each env its own copy of what a process has only once: the global random generators, and
# the current OpenGL context. This is the part that runs for every env on every step.

cdef extern from "Python.h":
    int PyGC_Enable()
    int PyGC_Disable()

cdef extern from "ipc/system.h" nogil:
    size_t fw_libraries_loaded()

ctypedef void* (*ContextGetter)() noexcept nogil

cdef enum:
    NO_ENV = -1
    MOST_CONTEXT_GETTERS = 8

# The objects behind the functions of ``np.random`` and ``random``. Those functions are bound
# methods, which programs import by name, so it is the contents of the objects that must change.
cdef object NUMPY_GLOBAL = np.random.mtrand._rand, PYTHON_GLOBAL = random._inst
cdef Py_ssize_t NUMPY_BYTES = np.random.RandomState.__basicsize__
cdef Py_ssize_t PYTHON_BYTES = _random.Random.__basicsize__, HEADER_BYTES = object.__basicsize__


cdef inline void swap_contents(first, second, Py_ssize_t size, bint has_pointers) noexcept:
    """Exchange all but the headers of two objects of one type. References move with them."""
    cdef size_t* ours = <size_t*><void*>first
    cdef size_t* theirs = <size_t*><void*>second
    cdef size_t i, start = HEADER_BYTES // sizeof(size_t), stop = size // sizeof(size_t)
    for i in range(start, stop):
        ours[i], theirs[i] = theirs[i], ours[i]
    if has_pointers:  # Those that point into their own object have to follow.
        for i in range(start, stop):
            if ours[i] - <size_t>theirs < <size_t>size:
                ours[i] += <size_t>ours - <size_t>theirs
            if theirs[i] - <size_t>ours < <size_t>size:
                theirs[i] += <size_t>theirs - <size_t>ours


@cython.final
cdef class Streams:
    """A state of ``np.random`` and ``random``. In a ``with`` block, their functions use it.

    ``get_state`` and ``set_state`` would take longer than a light env's step. NumPy's generator is
    switched by exchanging a few pointers, and Python's by exchanging 2.5 kB.
    """

    # They hold the state while it is not in use. While it is, ``numpy`` and ``python`` are None.
    cdef object numpy, python, gauss_next
    cdef Streams outer  # Those that were in use before. None unless these are entered.
    #: The seed of the batch, for the modules that are imported meanwhile.
    cdef readonly object batch_seed

    def __init__(self, batch_seed=None):
        self.numpy, self.python = np.random.RandomState(0), random.Random(0)
        self.batch_seed = batch_seed

    def __enter__(self):
        self.enter(STREAMS_IN_USE)

    def __exit__(self, *_):
        self.leave()

    cdef int enter(self, Streams outer) except -1:
        self.outer = outer
        return self.use()

    cdef int leave(self) except -1:
        """If another thread has left the outer ones meanwhile, the process gets its own back."""
        cdef Streams outer = self.outer
        self.outer = None
        return (PROCESS_STREAMS if outer is None or outer.outer is None else outer).use()

    cdef int use(self) except -1:
        """No Python code runs here, so neither Ctrl-C nor another thread sees it half done."""
        global STREAMS_IN_USE
        cdef Streams old = STREAMS_IN_USE
        if old is self:
            return 0
        swap_contents(NUMPY_GLOBAL, self.numpy, NUMPY_BYTES, True)
        swap_contents(PYTHON_GLOBAL, self.python, PYTHON_BYTES, False)
        old.numpy, old.python, self.numpy, self.python = self.numpy, self.python, None, None
        old.gauss_next, STREAMS_IN_USE = PYTHON_GLOBAL.gauss_next, self
        if old.gauss_next is not self.gauss_next:
            PYTHON_GLOBAL.gauss_next = self.gauss_next
        return 0


cdef Streams PROCESS_STREAMS = Streams.__new__(Streams)
cdef Streams STREAMS_IN_USE = PROCESS_STREAMS


def streams_in_use():
    return STREAMS_IN_USE


cdef ContextGetter[MOST_CONTEXT_GETTERS] HAS_CONTEXT, CONTEXT_GETTERS
cdef Py_ssize_t context_getter_count = 0
cdef size_t libraries_when_found = 0
cdef object MODULES = sys.modules


cdef class ScopeSwitch:
    """The base of ``Scopes``, which gives it ``_context_getters`` and ``_switch_context``.

    It calls the second only once there is an OpenGL context to look after.
    """

    #: By place, the streams of each env. Empty if the envs use those of the process.
    cdef readonly list streams
    #: The place of the env that is entered, or -1.
    cdef readonly Py_ssize_t active
    #: Whether to look for contexts at all, and whether an env has one.
    cdef public bint watches_opengl, has_contexts
    #: The address of the context that was current when that was last noted, or 0.
    cdef public size_t noted_context
    cdef bint has_paused_gc

    def __init__(self):
        self.streams, self.active = [], NO_ENV

    @cython.boundscheck(True)
    cpdef int enter(self, Py_ssize_t place) except -1:
        """Leave the env that is entered, and enter the one at ``place`` unless that is -1."""
        cdef Py_ssize_t old = self.active
        if place == old:
            return 0
        self.active = place
        if self.streams:
            if old == NO_ENV:
                (<Streams>self.streams[place]).enter(STREAMS_IN_USE)
            elif place == NO_ENV:
                (<Streams>self.streams[old]).leave()
            else:
                (<Streams>self.streams[place]).enter((<Streams>self.streams[old]).outer)
                (<Streams>self.streams[old]).outer = None
        if self.watches_opengl:
            self.look_after_contexts(old, place)
        return 0

    cdef int look_after_contexts(self, Py_ssize_t old, Py_ssize_t new) except -1:
        """A renderer that is collected frees its textures in whichever context is current.

        So the garbage collector waits while any env's may be.
        """
        try:
            if self.current_context() != self.noted_context or self.has_contexts:
                self._switch_context(old, new)
        finally:
            if new != NO_ENV and context_getter_count:
                self.has_paused_gc |= PyGC_Disable()
            elif self.has_paused_gc:
                self.has_paused_gc = False
                PyGC_Enable()
        return 0

    cdef size_t current_context(self) except? 1:
        global context_getter_count, libraries_when_found
        cdef size_t quick, address, libraries = fw_libraries_loaded() + len(MODULES)
        cdef Py_ssize_t i
        if libraries != libraries_when_found:
            getters = self._context_getters()[:MOST_CONTEXT_GETTERS]
            for i, (quick, address) in enumerate(getters):
                HAS_CONTEXT[i], CONTEXT_GETTERS[i] = <ContextGetter>quick, <ContextGetter>address
            context_getter_count, libraries_when_found = len(getters), libraries
        for i in range(context_getter_count):
            address = <size_t>CONTEXT_GETTERS[i]() if HAS_CONTEXT[i]() else 0
            if address:
                return address
        return 0
