"""The tables behind jobs, and the way to find rows in them by time."""

from fastcol import limits
from fastcol_server.core.db.sql import Dialect

# A changed job is due at once, even from a clock that is ahead; the latest are summed up first.
DUE_EARLY_S = 2 * limits.FUTURE_S
# A job that still runs keeps its place in the queue, since each summary reads all of it.
MARK_DUE = (
    "UPDATE jobs SET version = version + 1, "
    f'due = coalesce(CASE WHEN "end" IS NULL THEN due END, seen - {DUE_EARLY_S})'
)

MIGRATIONS = [
    """
    CREATE TABLE job_reports (
        number $KEY, job $INT, id $TEXT NOT NULL, host $TEXT NOT NULL, time $INT,
        fields $TEXT, hosts $TEXT, key $TEXT NOT NULL, alias $TEXT, UNIQUE (id, host, key));
    CREATE INDEX job_reports_by_alias ON job_reports (alias) WHERE alias IS NOT NULL;
    CREATE INDEX job_reports_by_job ON job_reports (job) WHERE host != '';
    CREATE TABLE job_holds (
        report $INT, entity $INT, start $INT, "end" $INT, share $REAL,
        PRIMARY KEY (report, entity, start)) $CLUSTERED;
    CREATE TABLE jobs (
        number $SERIAL,
        cluster $TEXT, id $TEXT, alias $TEXT, scheduler $TEXT, "user" $TEXT, account $TEXT,
        partition $TEXT, name $TEXT, workflow $TEXT, state $TEXT, exit_code $TEXT, submit $INT,
        eligible $INT, start $INT, "end" $INT, seen $INT, gpus $REAL, nodes $INT, model $TEXT,
        cpus $REAL, first $INT, reach $INT, scheduled $INT, told_gpus $REAL, told_model $TEXT,
        version $INT NOT NULL DEFAULT 0, due $INT,
        basis $TEXT, observed_s $REAL, active_s $REAL, idle_s $REAL, reclaimable_s $REAL,
        energy_j $REAL, mem_peak_mib $REAL, mem_total_mib $REAL, gpu_util $REAL, sm_active $REAL,
        tensor_active $REAL, fp64_active $REAL, dram_active $REAL, pcie $REAL, nvlink $REAL,
        power $REAL, power_limit $REAL, slowed $REAL, findings $TEXT, held_s $REAL);
    CREATE INDEX jobs_by_time ON jobs (reach, first, seen);
    CREATE INDEX jobs_by_alias ON jobs (alias) WHERE alias IS NOT NULL;
    CREATE INDEX jobs_by_start ON jobs (coalesce(start, first), first, seen);
    CREATE INDEX jobs_by_end ON jobs ("end", first, seen);
    CREATE INDEX jobs_by_wait ON jobs ((start - coalesce(eligible, submit)));
    CREATE INDEX jobs_by_duration ON jobs ((seen - start));
    CREATE INDEX jobs_by_gpus ON jobs (gpus);
    CREATE INDEX jobs_by_gpu_hours ON jobs (coalesce(told_gpus * (seen - start), held_s));
    CREATE INDEX jobs_by_idle ON jobs (basis, idle_s) WHERE idle_s IS NOT NULL;
    CREATE INDEX jobs_by_activity ON jobs (basis, (active_s / observed_s))
        WHERE active_s / observed_s IS NOT NULL;
    CREATE INDEX jobs_by_memory ON jobs (mem_peak_mib) WHERE mem_peak_mib IS NOT NULL;
    CREATE INDEX jobs_by_energy ON jobs (energy_j) WHERE energy_j IS NOT NULL;
    CREATE INDEX jobs_by_id ON jobs (id);
    CREATE INDEX jobs_by_user ON jobs ("user");
    CREATE INDEX jobs_by_account ON jobs (account);
    CREATE INDEX jobs_by_workflow ON jobs (workflow);
    CREATE INDEX jobs_by_name ON jobs (name);
    CREATE INDEX jobs_by_state ON jobs (state);
    CREATE INDEX jobs_due ON jobs (due) WHERE due IS NOT NULL;
    CREATE TABLE job_hosts (
        job $INT, host $TEXT, indexes $TEXT, PRIMARY KEY (job, host)) $CLUSTERED;
    CREATE INDEX job_hosts_by_host ON job_hosts (host);
    CREATE TABLE job_summaries (job $KEY, summary $BLOB);
    CREATE TABLE job_hours (hour $KEY, revision $INT);
    CREATE TABLE job_store (version $INT NOT NULL);
    INSERT INTO job_store VALUES (0);
    CREATE TABLE outages (
        host $TEXT, start $INT, "end" $INT, state $TEXT, reason $TEXT,
        PRIMARY KEY (host, start)) $CLUSTERED;
    CREATE INDEX outages_by_end ON outages ("end")
    """,
    """
    DROP INDEX jobs_by_activity;
    CREATE INDEX jobs_by_activity ON jobs (basis, (active_s / nullif(observed_s, 0)))
        WHERE active_s / nullif(observed_s, 0) IS NOT NULL
    """,
    # Older reports count as near every other until they are next read. As job_host_gpus starts
    # empty, every summary is made again.
    """
    ALTER TABLE job_reports ADD COLUMN since $INT NOT NULL DEFAULT 0;
    ALTER TABLE job_reports ADD COLUMN until $INT NOT NULL DEFAULT 1099511627776;
    ALTER TABLE job_reports ADD COLUMN reach $INT NOT NULL DEFAULT 1099511627776;
    CREATE INDEX job_reports_by_time ON job_reports (id, reach, since, until);
    DROP INDEX job_reports_by_alias;
    CREATE INDEX job_reports_by_alias ON job_reports (alias, reach, since, until)
        WHERE alias IS NOT NULL;
    DROP INDEX job_reports_by_job;
    CREATE INDEX job_reports_by_job ON job_reports (job);
    ALTER TABLE jobs ADD COLUMN ceded_s $REAL NOT NULL DEFAULT 0;
    DROP INDEX jobs_by_gpu_hours;
    CREATE INDEX jobs_by_gpu_hours ON jobs (coalesce(told_gpus * (seen - start) - ceded_s, held_s));
    DROP INDEX jobs_by_idle;
    CREATE INDEX jobs_by_idle ON jobs (idle_s) WHERE idle_s IS NOT NULL;
    CREATE INDEX jobs_by_reclaimable ON jobs (reclaimable_s) WHERE reclaimable_s IS NOT NULL;
    DROP INDEX jobs_by_activity;
    CREATE INDEX jobs_by_activity ON jobs ((active_s / nullif(observed_s, 0)))
        WHERE active_s / nullif(observed_s, 0) IS NOT NULL;
    CREATE TABLE job_host_changes (number $KEY, host $TEXT, start $INT, "end" $INT);
    CREATE TABLE job_host_gpus (host $TEXT PRIMARY KEY, gpus $TEXT) $CLUSTERED
    """,
]

# Jobs are indexed by a bound on their length, then by start. Those that overlap a range then lie
# in one short run of the index for each bound, however many jobs there are.
REACHES = (1 << 12, 1 << 16, 1 << 20, 1 << 40)
EACH_REACH = f"(VALUES {', '.join(f'({reach})' for reach in REACHES)}) AS reaches"
# With `jobs_by_time`, the jobs that waited or ran in the range of parameters ?1 and ?2.
IN_RANGE = "reach = column1 AND first >= ?1 - column1 AND first < ?2 AND seen >= ?1"


def jobs_by_time(dialect: Dialect) -> str:
    return f"{EACH_REACH} CROSS JOIN jobs {dialect.indexed_by('jobs_by_time')}"


def reach_of(start: int, end: int) -> int:
    return next(reach for reach in REACHES if end - start <= reach)
