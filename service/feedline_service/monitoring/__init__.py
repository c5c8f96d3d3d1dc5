"""Why a trainer waits: readers' statistics, verdicts, metrics, logs and the status page."""
