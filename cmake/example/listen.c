/* Captures a microphone through ALSA, and prints a line for each window, with its events. */
#include <alsa/asoundlib.h>
#include <asd_edge/stream.h>
#include <signal.h>

enum { CHUNK_FRAMES = 480, BUFFER_MICROSECONDS = 2000000 };

static volatile sig_atomic_t is_stopping;

static void handle_signal(int signal_number) { is_stopping = signal_number; }

static void print_reading(const asd_edge_reading *reading, void *context) {
    (void)context;
    const asd_edge_result *result = &reading->result;
    printf("%.1f %s %.3f", result->start, asd_edge_status_name(result->status), result->score);
    for (unsigned event = 1; event <= reading->events; event <<= 1) {
        if (reading->events & event) printf(" %s", asd_edge_event_name(event));
    }
    putchar('\n');
    fflush(stdout);
}

/* Feeds `stream` until an error or a signal. Returns the error message, or NULL after a signal. */
static const char *capture_audio(snd_pcm_t *microphone, unsigned sample_rate,
                                 asd_edge_stream *stream) {
    /* The buffer holds the audio that arrives while a window is scored. */
    int error = snd_pcm_set_params(microphone, SND_PCM_FORMAT_S16, SND_PCM_ACCESS_RW_INTERLEAVED, 1,
                                   sample_rate, /*soft_resample=*/0, BUFFER_MICROSECONDS);
    asd_edge_code code = ASD_EDGE_OK;
    while (!error && !code && !is_stopping) {
        int16_t chunk[CHUNK_FRAMES];
        snd_pcm_sframes_t frames = snd_pcm_readi(microphone, chunk, CHUNK_FRAMES);
        if (frames >= 0) {
            code = asd_edge_stream_feed_int16(stream, chunk, (size_t)frames, print_reading, NULL);
        } else { /* Audio was lost, and no window may span the gap. */
            code = asd_edge_stream_finish(stream, print_reading, NULL);
            error = snd_pcm_recover(microphone, (int)frames, /*silent=*/0);
        }
    }
    if (code) return asd_edge_last_error();
    return error ? snd_strerror(error) : NULL;
}

int main(int argc, char **argv) {
    if (argc != 5) {
        fputs("usage: asd-edge-listen MODEL MACHINE_ID DEVICE HZ, as in plughw:CARD=Device 48000\n",
              stderr);
        return 2;
    }
    int sample_rate = atoi(argv[4]);
    signal(SIGINT, handle_signal);
    signal(SIGTERM, handle_signal);
    asd_edge_scorer *scorer = NULL;
    asd_edge_stream *stream = NULL;
    snd_pcm_t *microphone = NULL;
    const char *error_message;
    if (asd_edge_create(argv[1], NULL, &scorer) ||
        asd_edge_stream_create(scorer, argv[2], sample_rate, NULL, &stream)) {
        error_message = asd_edge_last_error();
    } else {
        int error = snd_pcm_open(&microphone, argv[3], SND_PCM_STREAM_CAPTURE, 0);
        error_message =
            error ? snd_strerror(error) : capture_audio(microphone, (unsigned)sample_rate, stream);
    }
    if (error_message) fprintf(stderr, "error: %s\n", error_message);
    if (microphone) snd_pcm_close(microphone);
    asd_edge_stream_destroy(stream);
    asd_edge_destroy(scorer);
    return error_message != NULL;
}
