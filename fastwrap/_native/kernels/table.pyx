# CSV records, for the reader and the writer of logs. Only ``cell_end`` knows how cells are quoted.

cdef inline Py_ssize_t cell_end(
    const char* text, Py_ssize_t i, Py_ssize_t n, const uint8_t* special
) noexcept nogil:
    """The position after the cell that starts at ``i``, or -1 if it opens a quote for good."""
    if text[i] != b'"':
        while not special[<uint8_t>text[i]]:  # The NUL that ends every bytes object stops this.
            i += 1
    else:
        while text[i] == b'"':  # A doubled quote closes the cell and opens it again.
            i += 1
            while i < n and text[i] != b'"':
                i += 1
            if i == n:
                return -1
            i += 1
    return i


cdef char mark_special(uint8_t* special, bytes delimiter) except? 0:
    """Mark, among 256, the bytes that end an unquoted cell. Returns the delimiter's."""
    cdef char separator = ord(delimiter)
    memset(special, False, 256)
    special[0] = special[ord('"')] = special[ord("\r")] = special[ord("\n")] = True
    special[<uint8_t>separator] = True
    return separator


cdef inline Py_ssize_t past_spaces(const char* text, Py_ssize_t i) noexcept nogil:
    while text[i] == b" ":
        i += 1
    return i


def split_record(bytes data not None, Py_ssize_t start, bytes delimiter not None):
    """The cells of the record at ``start``, and the position of its line end.

    Spaces around a quoted cell are dropped. None if a quote or a NUL is out of place.
    """
    cdef const char* text = data
    cdef Py_ssize_t i = start, first, end, n = len(data)
    cdef uint8_t[256] special
    cdef char separator = mark_special(special, delimiter)
    if not 0 <= start <= n:
        raise IndexError(f"there are {n} bytes; got the position {start}")
    cells = []
    while True:
        first = past_spaces(text, i)
        end = cell_end(text, first, n, special)
        if end < 0:
            return None
        if text[first] == b'"':
            cells.append(text[first + 1:end - 1].replace(b'""', b'"'))
            end = past_spaces(text, end)
        else:
            cells.append(text[i:end])
        if text[end] != separator:
            return (cells, end) if end == n or text[end] in b"\r\n" else None
        i = end + 1


def is_regular_table(
    bytes data not None, bytes delimiter not None, Py_ssize_t width, Py_ssize_t longest
):
    """Whether each CSV row is empty, or has ``width`` cells and at most ``longest`` bytes.

    Quotes must enclose whole cells, every row must have its line end, and no byte may be NUL.
    pandas can be trusted with such rows.
    """
    cdef const char* text = data
    cdef Py_ssize_t i = 0, row = 0, cells = 1, n = len(data)
    cdef uint8_t[256] special
    cdef char separator = mark_special(special, delimiter)
    if memchr(text, 0, n) != NULL:
        return False
    while i < n:
        i = cell_end(text, i, n, special)
        if i < 0:
            return False
        if text[i] == separator:
            cells += 1
        elif text[i] in b"\r\n" and (cells == width or i == row) and i - row <= longest:
            row, cells = i + 1, 1
        else:
            return False
        i += 1
    return row == n
