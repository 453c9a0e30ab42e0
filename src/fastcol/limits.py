"""Every bound on what senders and callers may ask for."""

FRAME_BYTES = 8 << 20
DECOMPRESSED_BYTES = 16 << 20
UNANSWERED_BATCHES = 64  # on one connection
UNANSWERED_BYTES = 64 << 20  # on all connections together
UNFINISHED_BYTES = 256 << 20  # of frames that are still arriving, on all connections together
CONNECTIONS = 65_536
SILENCE_S = 30  # before HELLO, or while answers are not being read

RECORDS_IN_BATCH = 65_536
VALUES_IN_BATCH = 4 << 20
ITEMS_IN_BATCH = 6 << 20  # of msgpack
OBJECTS_IN_BATCH = 2 << 20  # its items that are not numbers
METRICS_IN_RECORD = 256
INTERVAL_S = 3600
RECORD_SPAN_S = 400 * 86_400
FUTURE_S = 600
NAME_CHARS = 256
TEXT_CHARS = 1024
LABELS_ON_ENTITY = 64
HOSTS_IN_JOB = 65_536
HOLDS_IN_JOB = 4096
PEERS_IN_RECORD = 64

ENTITIES = 2_000_000
ENTITIES_ON_HOST = 32_768  # a chassis switch has 2,048 ports, each with eight queues
INVENTORY_ROWS = 200_000
LABEL_CHANGES = 10_000  # of one entity
LINK_CHANGES = 1000  # of one entity, from one origin
LINKS_OF_HOST = 250_000
COMMUNICATORS_IN_HOUR = 4096  # that one GPU joins
CUSTOM_METRICS = 10_000
CUSTOM_METRICS_OF_HOST = 1000

SERIES_REMEMBERED = 1_000_000  # of remote write and OTLP together
SERIES_OF_TARGET = 50_000
SCRAPE_BYTES = 16 << 20
SCRAPE_LINES = 250_000

OTLP_BYTES = 64 << 20  # what OTLP recommends for both ends
PUSHED_BYTES = 256 << 20  # of large requests in hand, all together
ITEMS_IN_PUSH = 4 << 20  # of remote write, OTLP or gNMI: values of JSON, messages of protobuf
ENTRIES_IN_PUSH = 512 << 10  # series, or data points with their metrics
LABELS_OF_SERIES = 1024
ITEMS_IN_JOBS = 1 << 20  # of one request's JSON
ITEMS_IN_REQUEST = 128 << 10  # of any other JSON, and of a HELLO
FORM_BYTES = 64 << 10

CHUNK_BYTES = 4 << 20  # of an artefact
CHUNKS_IN_REQUEST = 256
CHUNK_BYTES_IN_REQUEST = 16 << 20
CHUNKS_IN_ARTEFACT = 4 << 20
ARTEFACTS_IN_RUN = 100_000
ARTEFACTS_LISTED = 10_000
UPLOADS_AT_ONCE = 48  # requests; with the downloads, well within QUERIES_AT_ONCE
DOWNLOADS_AT_ONCE = 16
TRANSFER_SILENCE_S = 60  # for one chunk

RUN_METRICS = 4096
RUN_WORKERS = 262_144
RUN_WORKER_SERIES = 16_384  # metrics that are kept for each worker, times workers
RUN_CONFIG_BYTES = 256 << 10
RUN_DIFF_CHARS = 256 << 10
RUN_ABOUT_BYTES = 4 << 20  # configuration, command, diff and packages together
RUN_BUFFER_NUMBERS = 2 << 20  # in a worker's memory; each call of `log` adds a step and a time
RUN_SPOOL_BYTES = 256 << 20  # of one worker
RUN_SILENCE_S = 180  # then a run is dead
RUN_REQUESTS_AT_ONCE = 64
RUNS_LISTED = 1000
RUNS_COMPARED = 50
STEPS_LISTED = 100_000

QUERY_S = 60
QUERIES_AT_ONCE = 256  # running and waiting
QUERY_POINTS = 5_000_000  # groups x metrics x buckets
EVENTS_LISTED = 10_000
INCIDENTS_LISTED = 10_000
ALERTS_OF_RULE = 10_000  # firing at once
MAINTENANCE_WINDOWS = 1000  # that have yet to end
MAINTENANCE_S = 366 * 86_400
JOBS_LISTED = 10_000
PATHS_LISTED = 100_000
USAGE_STEPS = 1000
EXPORTS_AT_ONCE = 4
STALLED_READER_S = 300  # that a streamed answer waits for its reader
