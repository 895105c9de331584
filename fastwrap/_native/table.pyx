# One quick pass over the rows of a log, to tell whether pandas can be trusted with them.

cdef inline Py_ssize_t past_quoted(const char* text, Py_ssize_t i, Py_ssize_t n) noexcept nogil:
    """The position after the quote that closes the one at ``i``, or -1 if none does."""
    while i < n and text[i] == b'"':  # A doubled quote closes the cell and opens it again.
        i += 1
        while i < n and text[i] != b'"':
            i += 1
        if i == n:
            return -1
        i += 1
    return i


def is_regular_table(
    bytes data not None, bytes delimiter not None, Py_ssize_t width, Py_ssize_t longest
):
    """Whether each CSV row is empty, or has ``width`` cells and at most ``longest`` bytes.

    Quotes must enclose whole cells, every row must have its line end, and no byte may be NUL.
    """
    cdef const char* text = data
    cdef char separator = ord(delimiter)
    cdef Py_ssize_t i = 0, row = 0, cells = 1, n = len(data)
    cdef uint8_t[256] special
    memset(special, False, sizeof(special))
    for byte in b'"\r\n\0' + delimiter:
        special[byte] = True
    if memchr(text, 0, n) != NULL:
        return False
    while i < n:
        if text[i] == b'"':
            i = past_quoted(text, i, n)
            if i < 0:
                return False
        else:
            while not special[<uint8_t>text[i]]:  # The NUL that ends every bytes object stops this.
                i += 1
        if text[i] == separator:
            cells += 1
        elif text[i] in b"\r\n" and (cells == width or i == row) and i - row <= longest:
            row, cells = i + 1, 1
        else:
            return False
        i += 1
    return row == n
