/* Weight files: safetensors and NumPy's .npy.
 *
 * Saving and loading block, and stream the data in chunks. A save syncs what its tensors need, as
 * sm_read does. It is atomic: `path` holds either the old file or the whole new one, even after a
 * crash. A load copies, so the file may be replaced at once. A failure names the file and the
 * cause: SM_ERROR_IO, SM_ERROR_FORMAT, SM_ERROR_LIMIT, or SM_ERROR_UNSUPPORTED for a dtype that
 * Stepmark or the format lacks. After SM_ERROR_IO, errno says why. A save refuses a path with the
 * suffix of another format, such as ".npz" or ".pt", with SM_ERROR_ARGUMENT.
 *
 * A save is a read, so it also reports a failed run, or SM_ERROR_INDEX, that the device has not yet
 * reported, whichever tensors that touched. It then leaves the old file, and can be made again.
 * A tensor that was computed from such a run is never saved.
 *
 * Names and metadata are UTF-8. U+0000 would end a C string, so in them it is the two bytes C0 80.
 */
#ifndef STEPMARK_FILES_H
#define STEPMARK_FILES_H

#include <stepmark/core.h>

/* The named tensors and the metadata of a loaded file. It never changes, so threads may share it.
 */
typedef struct sm_safetensors sm_safetensors;

SM_BEGIN_DECLARATIONS

/* Saves `count` tensors, of any devices, with `metadata_count` pairs of strings. The names
 * must differ from each other and from "__metadata__", and so must the keys. */
SM_API sm_status sm_safetensors_save(const char *path, size_t count, const char *const *names,
                                     const sm_tensor *tensors, size_t metadata_count,
                                     const char *const *keys, const char *const *values);

/* Loads all of a file's tensors, or none. The caller owns `*file`, which is NULL after a failure.
 * It keeps the tensors live, and the device open, until sm_safetensors_destroy. */
SM_API sm_status sm_safetensors_load(sm_device *device, const char *path, sm_safetensors **file);

/* Frees the strings and lets go of the tensors. Tensors taken from it stay valid. May come before
 * or after the device is closed. NULL is ignored. */
SM_API void sm_safetensors_destroy(sm_safetensors *file);

/* The number of tensors; 0 for NULL. */
SM_API size_t sm_safetensors_count(const sm_safetensors *file);

/* The name of tensor number `index`, or NULL past the last. Names are sorted by their bytes. This
 * and the other strings below belong to `file`. */
SM_API const char *sm_safetensors_name(const sm_safetensors *file, size_t index);

/* The tensor of this name as a new temporary, to keep or to assign from; no data is copied. An
 * error tensor if the file has none. */
SM_API sm_tensor sm_safetensors_tensor(const sm_safetensors *file, const char *name);

/* Metadata key number `index`, or NULL past the last. Keys are sorted by their bytes. */
SM_API const char *sm_safetensors_key(const sm_safetensors *file, size_t index);

/* The metadata under this key, or NULL if there is none, which is no error. */
SM_API const char *sm_safetensors_metadata(const sm_safetensors *file, const char *key);

/* Saves one tensor. NumPy has no SM_BF16: convert it first, or use safetensors. */
SM_API sm_status sm_npy_save(const char *path, sm_tensor tensor);

/* Loads a file's first array: of version 1 to 3, in either byte order, and in C or Fortran order.
 */
SM_API sm_tensor sm_npy_load(sm_device *device, const char *path);

SM_END_DECLARATIONS

#endif
