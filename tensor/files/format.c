/* The suffixes and signatures of the files that people keep weights in. */
#include "tensor/files/format.h"

#include <string.h>
#include <strings.h>

static const char *const own_suffixes[SMI_FORMAT_FOREIGN] = {
    [SMI_FORMAT_SAFETENSORS] = ".safetensors",
    [SMI_FORMAT_NPY] = ".npy",
    [SMI_FORMAT_JSON] = ".json",
};

/* ".bin" and ".ckpt" are not here, since they promise no format. */
static const char *const foreign_suffixes[] = {
    ".npz",     ".pt",  ".pth",  ".pkl",    ".pickle", ".joblib", ".h5",  ".hdf5", ".keras",
    ".msgpack", ".pb",  ".onnx", ".tflite", ".gguf",   ".mat",    ".csv", ".tsv",  ".parquet",
    ".zip",     ".tar", ".tgz",  ".gz",     ".bz2",    ".xz",     ".zst",
};

static const struct {
    const char *start, *kind;
} signatures[] = {
    {"PK\3\4", "a zip archive, as .npz and PyTorch's .pt files are"},
    {"\x1f\x8b\x08", "a gzip file, which must be unpacked first"},
    {"\x93NUMPY", "a .npy file"},
    {"\x89HDF", "an HDF5 file"},
    {"GGUF", "a GGUF file"},
    {"version https://", "a Git LFS pointer, which `git lfs pull` replaces by the file"},
};

static bool promises_another(smi_file_format format, const char *suffix) {
    for (size_t other = 0; other < SMI_COUNT(own_suffixes); other++)
        if (strcasecmp(suffix, own_suffixes[other]) == 0)
            return other != format;
    for (size_t index = 0; index < SMI_COUNT(foreign_suffixes); index++)
        if (strcasecmp(suffix, foreign_suffixes[index]) == 0)
            return true;
    return format != SMI_FORMAT_JSON && strcasecmp(suffix, ".txt") == 0;
}

sm_status smi_format_check_suffix(smi_file_format format, const char *path) {
    const char *suffix = strrchr(path, '.');
    if (suffix && promises_another(format, suffix))
        return smi_fail(SM_ERROR_ARGUMENT,
                        "got the suffix %s, which is another format's; expected %s", suffix,
                        own_suffixes[format]);
    return SM_OK;
}

void smi_format_describe_mismatch(smi_file_format format, const smi_reader *reader) {
    char start[32] = "";
    const char *kind = NULL;
    if (smi_reader_read(reader, 0, start, SMI_MIN(reader->size, sizeof start)) == SM_OK)
        for (size_t index = 0; index < SMI_COUNT(signatures); index++)
            if (strncmp(start, signatures[index].start, strlen(signatures[index].start)) == 0)
                kind = signatures[index].kind;
    smi_error_set("not a %s file%s%s", own_suffixes[format] + (format != SMI_FORMAT_NPY),
                  kind ? ", but " : "", kind ? kind : "");
}
