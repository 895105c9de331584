# The fused Atari step: emulator frames in a compiled loop, and screens read as palette indices.
#
# An index screen is 25 times cheaper to read than an RGB one, and little of it changes from frame
# to frame. So the gray screen and its resized form are kept, and only what changed is redone.

cdef enum:
    SPAN = 8  # As wide as a sprite, and as a machine word. ALE's screens are 160 wide.


@cython.final
@cython.auto_pickle(False)
cdef class Screens:
    """The last two screens of an ALE, pooled, made gray and resized on demand.

    With ``gray_first`` each screen takes ALE's own gray before the maximum, as in Gymnasium.
    Otherwise the maximum is taken in RGB and OpenCV's gray follows, as in SB3.
    """

    cdef object ale, read_indices
    cdef cnp.ndarray newest, older, gray, changed_rows, resized
    # A flag for each span: it differs between the two screens; its gray may not match them.
    cdef cnp.ndarray differing, outdated
    cdef Resampler resampler
    cdef bint gray_first
    cdef uint8_t known[256]
    cdef uint8_t levels[256]
    cdef uint8_t colours[256][3]

    def __init__(self, ale, size, bint gray_first, bint channel_axis):
        height, width = ale.getScreenDims()
        if width % SPAN:
            raise ValueError(f"expected a screen width that {SPAN} divides; got {width}")
        self.ale, self.read_indices, self.gray_first = ale, ale.getScreen, gray_first
        self.newest = np.zeros((height, width), np.uint8)
        self.older = np.zeros((height, width), np.uint8)
        self.gray = np.zeros((height, width) + (1,) * channel_axis, np.uint8)
        self.differing = np.zeros(height * width // SPAN, np.uint8)
        self.outdated = np.zeros_like(self.differing)
        self.changed_rows = np.zeros(height, np.uint8)
        self.resized = np.zeros((*size, *shape_of(self.gray)[2:]), np.uint8)
        self.resampler = resampler((height, width, 1), size)

    def restart(self):
        """Forget the past: both screens become the one that the emulator shows now."""
        self.read_indices(self.newest)
        self.learn_palette()
        self.older[...] = self.newest
        self.differing.fill(False)
        self.outdated.fill(True)

    cdef int learn_palette(self) except -1:
        # ALE does not expose its palette, but one read in colour teaches the indices on screen.
        cdef cnp.ndarray shown = as_array(
            self.ale.getScreenGrayscale() if self.gray_first else self.ale.getScreenRGB(),
            cnp.NPY_UINT8,
        )
        cdef const uint8_t* indices = bytes_of(self.newest)
        cdef Py_ssize_t i, n = cnp.PyArray_SIZE(self.newest)
        cdef uint8_t index
        if cnp.PyArray_SIZE(shown) != (n if self.gray_first else 3 * n):
            raise ValueError(f"the emulator's screen changed shape, to {shape_of(shown)}")
        for i in range(n):
            index = indices[i]
            if self.known[index]:
                continue
            self.known[index] = True
            if self.gray_first:
                self.levels[index] = bytes_of(shown)[i]
            else:
                memcpy(self.colours[index], bytes_of(shown) + 3 * i, 3)
                self.levels[index] = gray_pixel(self.colours[index])
        return 0

    cdef int capture(self) except -1:
        """Take in the frame just emulated. New colours are learnt now, while they are on screen."""
        self.newest, self.older = self.older, self.newest
        self.read_indices(self.newest)
        cdef const uint8_t* new = bytes_of(self.newest)
        cdef const uint8_t* old = bytes_of(self.older)
        cdef uint8_t* differing = bytes_of(self.differing)
        cdef uint8_t* outdated = bytes_of(self.outdated)
        cdef uint8_t all_known = True
        cdef Py_ssize_t y, span, i, width = cnp.PyArray_DIM(self.newest, 1)
        memset(differing, False, cnp.PyArray_SIZE(self.differing))
        for y in range(cnp.PyArray_DIM(self.newest, 0)):
            if memcmp(new + y * width, old + y * width, width) == 0:
                continue
            for span in range(y * width // SPAN, (y + 1) * width // SPAN):
                if memcmp(new + span * SPAN, old + span * SPAN, SPAN):
                    differing[span] = outdated[span] = True
                    for i in range(span * SPAN, (span + 1) * SPAN):
                        all_known &= self.known[new[i]]
        return 0 if all_known else self.learn_palette()

    def observe(self):
        """The observation for the last two frames, as a new uint8 array."""
        cdef const uint8_t* new = bytes_of(self.newest)
        cdef const uint8_t* old = bytes_of(self.older)
        cdef uint8_t* gray = bytes_of(self.gray)
        cdef uint8_t* outdated = bytes_of(self.outdated)
        cdef uint8_t* changed = bytes_of(self.changed_rows)
        cdef Py_ssize_t span, i, spans = cnp.PyArray_SIZE(self.outdated)
        cdef Images screen
        as_images(self.gray, &screen)
        memset(changed, False, screen.height)
        cdef uint8_t* mark = <uint8_t*>memchr(outdated, True, spans)
        while mark != NULL:
            span = mark - outdated
            changed[span * SPAN // screen.width] = True
            for i in range(span * SPAN, (span + 1) * SPAN):
                gray[i] = self.levels[new[i]] if new[i] == old[i] else self.pool(new[i], old[i])
            mark = <uint8_t*>memchr(mark + 1, True, spans - span - 1)
        # What was pooled here must be redone once the older screen has gone.
        memcpy(outdated, bytes_of(self.differing), spans)
        self.resampler.run(&screen, NULL, bytes_of(self.resized), changed)
        return cnp.PyArray_NewCopy(self.resized, cnp.NPY_CORDER)

    cdef inline uint8_t pool(self, uint8_t a, uint8_t b) noexcept:
        cdef uint8_t[3] brightest
        cdef int c
        if self.gray_first:
            return max(self.levels[a], self.levels[b])
        for c in range(3):
            brightest[c] = max(self.colours[a][c], self.colours[b][c])
        return gray_pixel(brightest)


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
