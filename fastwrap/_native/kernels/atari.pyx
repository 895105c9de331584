# The fused Atari step: emulator frames in a compiled loop, and screens read as palette indices.
#
# An index screen is 25 times cheaper to read than an RGB one, and little of it changes from frame
# to frame. So the pooled screen and its resized form are kept, and only what changed is redone.

cdef enum:
    SPAN = 8  # As wide as a sprite, and as a machine word. ALE's screens are 160 wide.
    SPANS_AT_ONCE = 80  # Most of a screen is unchanged, so this many are compared in one call.


@functools.lru_cache(maxsize=64)
def screen_buffer(_thread, shape):
    """Where all the games of one thread read their screens, so that it stays in the cache."""
    return np.zeros(shape, np.uint8)


@cython.final
@cython.auto_pickle(False)
cdef class Screens:
    """The last two screens of an ALE, pooled and resized on demand.

    With ``ale_gray`` each screen takes ALE's own gray before the maximum, as in Gymnasium.
    Otherwise the maximum is taken in RGB, and OpenCV's gray may follow, as in SB3.
    """

    cdef object ale, read_indices
    # Of ``older``, only the spans marked in ``differing`` are kept. The rest equal ``newest``.
    cdef cnp.ndarray newest, older, incoming, pooled, changed_rows, result
    cdef size_t thread
    # A flag for each span: it differs between the two screens; ``pooled`` may not match them.
    cdef cnp.ndarray differing, outdated
    cdef Resampler resampler
    cdef tuple shape
    cdef bint ale_gray, gray
    cdef uint8_t known[256]
    cdef uint8_t levels[256]
    cdef uint8_t colours[256][3]

    def __init__(self, ale, bint ale_gray):
        height, width = ale.getScreenDims()
        if width % SPAN:
            raise ValueError(f"expected a screen width that {SPAN} divides; got {width}")
        self.ale, self.read_indices, self.ale_gray = ale, ale.getScreen, ale_gray
        self.newest = np.zeros((height, width), np.uint8)
        self.older = np.zeros((height, width), np.uint8)
        self.differing = np.zeros(height * width // SPAN, np.uint8)
        self.outdated = np.zeros_like(self.differing)
        self.changed_rows = np.zeros(height, np.uint8)

    def restart(self):
        """Forget the past: both screens become the one that the emulator shows now."""
        self.capture()
        self.learn_palette()
        self.differing.fill(False)
        self.outdated.fill(True)

    cdef int learn_palette(self) except -1:
        # ALE does not expose its palette, but one read in colour teaches the indices on screen.
        cdef cnp.ndarray shown = as_array(
            self.ale.getScreenGrayscale() if self.ale_gray else self.ale.getScreenRGB(),
            cnp.NPY_UINT8,
        )
        cdef const uint8_t* indices = bytes_of(self.newest)
        cdef Py_ssize_t i, n = cnp.PyArray_SIZE(self.newest)
        cdef uint8_t index
        if cnp.PyArray_SIZE(shown) != (n if self.ale_gray else 3 * n):
            raise ValueError(f"the emulator's screen changed shape, to {shape_of(shown)}")
        for i in range(n):
            index = indices[i]
            if self.known[index]:
                continue
            self.known[index] = True
            if self.ale_gray:
                self.levels[index] = bytes_of(shown)[i]
            else:
                memcpy(self.colours[index], bytes_of(shown) + 3 * i, 3)
                self.levels[index] = gray_pixel(self.colours[index])
        return 0

    cdef int capture(self) except -1:
        """Take in the frame just emulated. New colours are learnt now, while they are on screen."""
        cdef size_t thread = PyThread_get_thread_ident()
        if thread != self.thread:
            self.incoming, self.thread = screen_buffer(thread, shape_of(self.newest)), thread
        self.read_indices(self.incoming)
        cdef const uint8_t* shown = bytes_of(self.incoming)
        cdef uint8_t* new = bytes_of(self.newest)
        cdef uint8_t* old = bytes_of(self.older)
        cdef uint8_t* differing = bytes_of(self.differing)
        cdef uint8_t* outdated = bytes_of(self.outdated)
        cdef uint8_t all_known = True
        cdef Py_ssize_t first, span, at, i, stop = 0, spans = cnp.PyArray_SIZE(self.differing)
        memset(differing, False, spans)
        while stop < spans:
            first, stop = stop, min(stop + SPANS_AT_ONCE, spans)
            if memcmp(shown + first * SPAN, new + first * SPAN, (stop - first) * SPAN) == 0:
                continue
            for span in range(first, stop):
                at = span * SPAN
                if memcmp(shown + at, new + at, SPAN):
                    memcpy(old + at, new + at, SPAN)
                    memcpy(new + at, shown + at, SPAN)
                    differing[span] = outdated[span] = True
                    for i in range(at, at + SPAN):
                        all_known &= self.known[shown[i]]
        return 0 if all_known else self.learn_palette()

    def observe(self, tuple shape not None):
        """The last two frames pooled, as a new uint8 array: RGB for (H, W, 3), and else gray."""
        if shape is not self.shape:
            self.plan(shape)
        cdef uint8_t* outdated = bytes_of(self.outdated)
        cdef uint8_t* changed = bytes_of(self.changed_rows)
        cdef Py_ssize_t span, spans = cnp.PyArray_SIZE(self.outdated)
        cdef Images screen
        as_images(self.pooled, &screen)
        memset(changed, False, screen.height)
        cdef uint8_t* mark = <uint8_t*>memchr(outdated, True, spans)
        while mark != NULL:
            span = mark - outdated
            changed[span * SPAN // screen.width] = True
            self.pool(span)
            mark = <uint8_t*>memchr(mark + 1, True, spans - span - 1)
        # What was pooled here must be redone once the older screen has gone.
        memcpy(outdated, bytes_of(self.differing), spans)
        if self.resampler is not None:
            self.resampler.run(&screen, NULL, bytes_of(self.result), changed)
        return cnp.PyArray_NewCopy(self.result, cnp.NPY_CORDER)

    cdef int plan(self, tuple shape) except -1:
        self.shape, self.gray = None, shape[2:] != (3,)
        if self.ale_gray and not self.gray:
            raise ValueError(f"these screens are gray, so they cannot fill shape {shape}")
        screen = (*shape_of(self.newest), 1 if self.gray else 3)
        self.pooled = np.zeros(screen, np.uint8)
        self.resampler = None if shape[:2] == screen[:2] else resampler(screen, shape[:2])
        result = np.zeros((*shape[:2], screen[2]), np.uint8) if self.resampler else self.pooled
        self.result, self.shape = result.reshape(shape), shape
        self.outdated.fill(True)
        return 0

    cdef inline void pool(self, Py_ssize_t span) noexcept:
        cdef uint8_t* new = bytes_of(self.newest)
        cdef uint8_t* old = bytes_of(self.older) if bytes_of(self.differing)[span] else new
        cdef uint8_t* pooled = bytes_of(self.pooled)
        cdef uint8_t[3] rgb
        cdef Py_ssize_t i
        for i in range(span * SPAN, (span + 1) * SPAN):
            if not self.gray:
                self.brighter(new[i], old[i], pooled + 3 * i)
            elif self.ale_gray or new[i] == old[i]:
                pooled[i] = max(self.levels[new[i]], self.levels[old[i]])
            else:
                self.brighter(new[i], old[i], rgb)
                pooled[i] = gray_pixel(rgb)

    cdef inline void brighter(self, uint8_t a, uint8_t b, uint8_t* rgb) noexcept:
        cdef int c
        for c in range(3):
            rgb[c] = max(self.colours[a][c], self.colours[b][c])


@cython.final
@cython.auto_pickle(False)
cdef class Emulator:
    """Plays frames on an ``AtariEnv`` as its own ``step`` would, without reading the screen.

    ``choosers`` and ``recorders`` are the FrameHooks of the wrappers being bypassed, each list in
    the order of calling. They keep those wrappers' state just as if they had been stepped.
    """

    cdef object ale, act, game_over, actions
    cdef list choosers, recorders

    def __init__(self, ale, actions, list choosers, list recorders):
        self.ale, self.act, self.game_over = ale, ale.act, ale.game_over
        self.actions, self.choosers, self.recorders = actions, choosers, recorders

    def play(self, action, Py_ssize_t frames, Screens screens=None, int lives=-1):
        """Repeat ``action`` for ``frames`` frames, or until the game ends.

        If ``lives`` is given, losing one also terminates. Returns ``(frames played, reward,
        terminated, truncated, info)``.
        """
        ale = self.ale
        cdef list rewards = []
        cdef double reward, total = 0
        cdef bint over = False, died = False
        cdef int lives_before
        while len(rewards) < frames and not (over or died):
            chosen = action
            for choose in self.choosers:
                chosen = choose(chosen)
            reward = self.act(self.actions[chosen], 1.0)
            rewards.append(reward)
            total += reward
            if screens is not None:
                screens.capture()
            over = self.game_over()
            if lives >= 0:
                lives_before, lives = lives, ale.lives()
                died = lives < lives_before
        info = {
            "lives": ale.lives(),
            "episode_frame_number": ale.getEpisodeFrameNumber(),
            "frame_number": ale.getFrameNumber(),
        }
        for record in self.recorders:
            record(rewards, over, info)
        terminated = died or (over and self.game_over(with_truncation=False))
        return len(rewards), total, bool(terminated), bool(over and ale.game_truncated()), info
