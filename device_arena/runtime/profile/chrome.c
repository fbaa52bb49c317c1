/* A profile in the JSON form of Chrome's trace event format: a process for each device, and a
 * thread for each of its tracks.
 *
 * Viewers need the spans of one thread to nest. Spans that overlap otherwise, as a GPU's may, are
 * therefore dealt out to further lanes of their track.
 */
#include "device_arena/runtime/profile/chrome.h"

#include "device_arena/runtime/profile/recording.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    MAX_LANES = SMI_MAX_THREADS, /* the last takes whatever fits no other */
    MAX_DEPTH = 16,
    SHOWN_ELEMENTS = 16, /* of a logged value; sm_profile_values has them all */
};

typedef struct {
    uint64_t ends[MAX_DEPTH]; /* of the spans that are open, outermost first */
    int depth;
} lane;

typedef struct {
    smi_text text;
    const sm_profile *profile;
    uint32_t track;
    int lane_count;
    lane lanes[MAX_LANES];
} writer;

static uint32_t process_of(uint32_t track) {
    return track / SMI_TRACK_COUNT + 1;
}

/* Threads' numbers lie above all processes', or a viewer would take one for a main thread. */
static uint64_t thread_of(const writer *out, int lane_number) {
    return out->profile->devices.count + 1 + (uint64_t)out->track * MAX_LANES +
           (uint64_t)lane_number;
}

static void name_lane(writer *out, int number) {
    static const char *const names[SMI_TRACK_COUNT] = {"tracing", "compiling", "runs"};
    smi_text_format(&out->text,
                    ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%u,\"tid\":%" PRIu64
                    ",\"args\":{\"name\":\"%s",
                    process_of(out->track), thread_of(out, number),
                    names[out->track % SMI_TRACK_COUNT]);
    if (number > 0)
        smi_text_format(&out->text, " %d", number + 1);
    smi_text_append(&out->text, "\"}}");
}

static bool enter(lane *candidate, const smi_event *event) {
    while (candidate->depth > 0 && candidate->ends[candidate->depth - 1] <= event->start)
        candidate->depth--;
    if (candidate->depth == MAX_DEPTH ||
        (candidate->depth > 0 && candidate->ends[candidate->depth - 1] < event->end))
        return false;
    candidate->ends[candidate->depth++] = event->end;
    return true;
}

/* Events come by track, then by start, and the longer first. */
static int choose_lane(writer *out, const smi_event *event) {
    if (event->track != out->track)
        out->lane_count = 0;
    out->track = event->track;
    for (int number = 0;; number++) {
        if (number == out->lane_count) {
            out->lanes[out->lane_count++].depth = 0;
            name_lane(out, number);
        }
        if (enter(&out->lanes[number], event) || number == MAX_LANES - 1)
            return number;
    }
}

/* In microseconds, written from integers so that no locale can interfere. */
static void write_time(smi_text *text, const char *key, uint64_t nanoseconds) {
    smi_text_format(text, ",\"%s\":%" PRIu64 ".%03u", key, nanoseconds / 1000,
                    (unsigned)(nanoseconds % 1000));
}

static void write_string(smi_text *text, const char *key, const char *value) {
    smi_text_format(text, ",\"%s\":", key);
    smi_text_append_quoted(text, value);
}

static void write_sizes(smi_text *text, const char *key, const uint32_t sizes[3]) {
    if (sizes[0] || sizes[1] || sizes[2])
        smi_text_format(text, ",\"%s\":[%u,%u,%u]", key, sizes[0], sizes[1], sizes[2]);
}

static void write_dispatch(smi_text *text, const smi_event *event) {
    if (event->kind == SMI_EVENT_KERNEL || event->dispatch_id)
        smi_text_format(text, ",\"dispatch_id\":%" PRIu64, event->dispatch_id);
    write_sizes(text, "global_size", event->global_size);
    write_sizes(text, "local_size", event->local_size);
    if (event->data_bytes == 0)
        return;
    smi_text_append(text, ",\"metadata\":\"");
    for (size_t i = 0; i < event->data_bytes; i++)
        smi_text_format(text, "%02x", ((const unsigned char *)smi_event_data(event))[i]);
    smi_text_append(text, "\"");
}

/* The elements go in a string, since JSON has no NaN. */
static void write_value(smi_text *text, const smi_event *event) {
    sm_array value = smi_event_value(event);
    smi_type type = smi_array_type(&value);
    write_string(text, "type", smi_type_name(type).text);
    smi_text_append(text, ",\"elements\":\"");
    int64_t size = smi_type_size(type);
    for (int64_t at = 0; at < SMI_MIN(size, SHOWN_ELEMENTS); at++) {
        const char *element = (const char *)value.data + (size_t)at * sm_dtype_size(type.dtype);
        double number = smi_bits_to_double(type.dtype, smi_bits_load(type.dtype, element));
        smi_text_append(text, at ? " " : "");
        if (isfinite(number))
            smi_text_append_real(text, number, 9);
        else
            smi_text_append(text, isnan(number) ? "nan" : number < 0 ? "-inf" : "inf");
    }
    smi_text_append(text, size > SHOWN_ELEMENTS ? " ...\"" : "\"");
}

static void write_arguments(smi_text *text, const smi_event *event,
                            const sm_kernel_record *kernel) {
    if (event->kind == SMI_EVENT_COUNTER) {
        smi_text_format(text, "\"bytes\":%" PRIu64, event->number);
        return;
    }
    smi_text_format(text, "\"step\":%" PRIu64, event->step);
    if (kernel) {
        write_string(text, "ops", kernel->ops);
        write_string(text, "scopes", kernel->scopes);
        smi_text_format(text, ",\"flops\":%" PRIu64 ",\"bytes\":%" PRIu64, kernel->flops,
                        kernel->bytes);
    }
    if (event->kind == SMI_EVENT_VALUE)
        write_value(text, event);
    else
        write_dispatch(text, event);
}

static void write_event(writer *out, const smi_event *event) {
    static const char *const openings[] = {
        [SMI_EVENT_NAMED] = "\"ph\":\"X\",\"cat\":\"span\"",
        [SMI_EVENT_KERNEL] = "\"ph\":\"X\",\"cat\":\"kernel\"",
        [SMI_EVENT_VALUE] = "\"ph\":\"i\",\"s\":\"t\",\"cat\":\"value\"",
        [SMI_EVENT_COUNTER] = "\"ph\":\"C\"",
    };
    smi_text *text = &out->text;
    const sm_profile *profile = out->profile;
    const sm_kernel_record *kernel =
        event->kind == SMI_EVENT_KERNEL ? profile->kernels.items[event->number].labels : NULL;
    int lane_number = choose_lane(out, event);
    smi_text_format(text, ",\n{%s,\"pid\":%u,\"tid\":%" PRIu64, openings[event->kind],
                    process_of(event->track), thread_of(out, lane_number));
    write_string(text, "name", kernel ? kernel->name : smi_event_name(event));
    uint64_t start = SMI_MAX(event->start, profile->start);
    write_time(text, "ts", start - profile->start);
    if (event->kind == SMI_EVENT_NAMED || kernel)
        write_time(text, "dur", SMI_MAX(event->end, start) - start);
    smi_text_append(text, ",\"args\":{");
    write_arguments(text, event, kernel);
    smi_text_append(text, "}}");
}

static int compare_events(const void *first, const void *second) {
    const smi_event *a = *(const smi_event *const *)first, *b = *(const smi_event *const *)second;
    if (a->track != b->track)
        return a->track < b->track ? -1 : 1;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (a->end != b->end)
        return a->end > b->end ? -1 : 1;
    return (a > b) - (a < b);
}

static void write_trace(writer *out, const smi_event **events, size_t count) {
    const sm_profile *profile = out->profile;
    smi_text_format(
        &out->text,
        "{\"displayTimeUnit\":\"ns\",\"otherData\":{\"dropped_events\":%" PRIu64
        "},\"traceEvents\":[\n"
        "{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":0,\"args\":{\"name\":\"stepmark\"}}",
        profile->log.dropped);
    for (size_t i = 0; i < profile->devices.count; i++) {
        smi_text_format(
            &out->text,
            ",\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%zu,\"args\":{\"name\":", i + 1);
        smi_text_append_quoted(&out->text, profile->devices.items[i].text);
        smi_text_append(&out->text, "}}");
    }
    qsort(events, count, sizeof(const smi_event *), compare_events);
    for (size_t i = 0; i < count; i++)
        write_event(out, events[i]);
    smi_text_append(&out->text, "\n]}\n");
}

sm_status smi_profile_chrome_trace(const sm_profile *profile, char **json) {
    writer *out = smi_allocate_zeroed(1, sizeof *out);
    const smi_event **events =
        smi_allocate(profile->log.used / sizeof(smi_event), sizeof(const smi_event *));
    sm_status status = SM_ERROR_MEMORY;
    if (out && events) {
        size_t count = 0;
        for (const smi_event *event = NULL; (event = smi_event_log_next(&profile->log, event));)
            events[count++] = event;
        out->profile = profile;
        write_trace(out, events, count);
        status = smi_text_finish(&out->text, json);
    }
    smi_free(events);
    smi_free(out);
    return status;
}
