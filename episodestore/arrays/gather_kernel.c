/* The copies of gather.py, with prefetching. It is optional: without it, NumPy gives the same bytes.
 *
 * A random row waits on memory. Asking for the rows ahead while this one is copied lets many of those waits overlap.
 */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdint.h>
#include <string.h>

#if defined(__GNUC__)
#define PREFETCH(address) __builtin_prefetch(address)
#define INLINE static inline __attribute__((always_inline))
#else
#define PREFETCH(address) ((void)0)
#define INLINE static inline
#endif

enum {
    CACHE_LINE = 64,
    LINES_AHEAD = 48,
    /* The processor follows a longer run by itself. */
    MOST_PREFETCHED = 2048,
    /* A shorter job takes less time than handing over the GIL. */
    LINES_WORTH_THE_GIL = 4096,
};

typedef struct {
    const char *source;
    const int64_t *firsts;
    char *out;
    Py_ssize_t runs;
    Py_ssize_t row_bytes;
    /* The last row at which a whole run can start. */
    int64_t last;
} Job;

INLINE const char *start_of(const Job *job, Py_ssize_t run) {
    int64_t row = job->firsts[run];
    row = row < 0 ? 0 : row > job->last ? job->last : row;
    return job->source + row * job->row_bytes;
}

INLINE void copy_runs(const Job *job, Py_ssize_t run_bytes) {
    Py_ssize_t prefetched = run_bytes < MOST_PREFETCHED ? run_bytes : MOST_PREFETCHED;
    Py_ssize_t ahead = LINES_AHEAD / (prefetched / CACHE_LINE + 1) + 1;
    for (Py_ssize_t run = -ahead; run < job->runs; run++) {
        if (run + ahead < job->runs) {
            const char *later = start_of(job, run + ahead);
            for (Py_ssize_t at = 0; at < prefetched; at += CACHE_LINE) {
                PREFETCH(later + at);
            }
            PREFETCH(later + prefetched - 1);
        }
        if (run >= 0) {
            memcpy(job->out + run * run_bytes, start_of(job, run), (size_t)run_bytes);
        }
    }
}

static void copy_all(const Job *job, Py_ssize_t run_bytes) {
    switch (run_bytes) { /* With a size that the compiler knows, a copy is one instruction. */
        case 1: copy_runs(job, 1); break;
        case 4: copy_runs(job, 4); break;
        case 8: copy_runs(job, 8); break;
        default: copy_runs(job, run_bytes);
    }
}

static int run_job(const Py_buffer *source, const Py_buffer *firsts, const Py_buffer *out, Py_ssize_t row_bytes) {
    Py_ssize_t runs = firsts->len / (Py_ssize_t)sizeof(int64_t);
    if (runs == 0 || out->len == 0) {
        return 1;
    }
    Py_ssize_t run_bytes = out->len / runs;
    if (row_bytes < 1 || run_bytes < 1 || run_bytes > source->len) {
        PyErr_SetString(PyExc_ValueError, "a run must lie within the source");
        return 0;
    }
    Job job = {source->buf, firsts->buf, out->buf, runs, row_bytes, (source->len - run_bytes) / row_bytes};
    if (runs + out->len / CACHE_LINE < LINES_WORTH_THE_GIL) {
        copy_all(&job, run_bytes);
        return 1;
    }
    Py_BEGIN_ALLOW_THREADS
    copy_all(&job, run_bytes);
    Py_END_ALLOW_THREADS
    return 1;
}

static PyObject *take_runs(PyObject *module, PyObject *arguments) {
    Py_buffer source, firsts, out;
    Py_ssize_t row_bytes;
    if (!PyArg_ParseTuple(arguments, "y*ny*w*", &source, &row_bytes, &firsts, &out)) {
        return NULL;
    }
    int is_done = run_job(&source, &firsts, &out, row_bytes);
    PyBuffer_Release(&source);
    PyBuffer_Release(&firsts);
    PyBuffer_Release(&out);
    return is_done ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {{"take_runs", take_runs, METH_VARARGS, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gather_kernel", NULL, 0, functions};

PyMODINIT_FUNC PyInit_gather_kernel(void) {
    return PyModuleDef_Init(&definition);
}
