"""Every submit command that jobwise knows. A key counts whatever its case and underscores."""

from functools import lru_cache

from jobwise.dialects import options as why

POLICY = {
    "on_exit_hold": "OnExitHold",
    "on_exit_hold_reason": "OnExitHoldReason",
    "on_exit_hold_subcode": "OnExitHoldSubCode",
    "on_exit_remove": "OnExitRemove",
    "periodic_hold": "PeriodicHold",
    "periodic_hold_reason": "PeriodicHoldReason",
    "periodic_hold_subcode": "PeriodicHoldSubCode",
    "periodic_release": "PeriodicRelease",
    "periodic_remove": "PeriodicRemove",
}
# These decide where and when the job runs, so they are settled at submit for all of its tasks.
SIZE = (
    *("request_cpus", "request_memory", "request_gpus"),
    *("allowed_execute_duration", "allowed_job_duration"),
)
SHARED = (
    *("universe", "machine_count", "requirements", "rank", "hold"),
    *("max_retries", "retry_until", "success_exit_code", "max_materialize", "checkpoint_exit_code"),
    *("container_image", "docker_image", "deferral_time", "require_gpus", "gpus_minimum_memory"),
    *("retry_request_memory", "retry_request_memory_max", "retry_request_memory_increase"),
)
PER_TASK = (
    *("executable", "arguments", "shell", "environment", "getenv", "initialdir", "batch_name"),
    *("input", "output", "error", "log", "should_transfer_files", "when_to_transfer_output"),
    *("transfer_executable", "transfer_input_files", "transfer_output_files"),
    *("transfer_output_remaps", "preserve_relative_paths", "accounting_group", *POLICY),
    "transfer_checkpoint_files",
)

_NOTED = {
    why.MAIL: "notification notify_user email_attributes",
    why.SITE: "priority nice_user accounting_group_user concurrency_limits concurrency_limits_expr"
    " description job_lease_duration max_idle leave_in_queue batch_id"
    " x509userproxy use_x509userproxy use_oauth_services use_scitokens scitokens_file"
    " delegate_job_gsi_credentials_lifetime want_graceful_removal job_max_vacate_time"
    " max_job_retirement_time keep_claim_idle job_machine_attrs job_machine_attrs_history_length"
    " job_ad_information_attrs submit_event_notes run_as_owner load_profile copy_to_spool"
    " next_job_start_delay want_io_proxy want_remote_io image_size periodic_vacate manifest"
    " manifest_dir ulog_execute_attrs encrypt_execute_directory encrypt_input_files"
    " encrypt_output_files dont_encrypt_input_files dont_encrypt_output_files buffer_size"
    " buffer_block_size skip_filechecks allow_crlf_script allow_startup_script batch_queue"
    " docker_network_type docker_pull_policy transfer_container container_target_dir",
    why.NO_LIMIT: "request_disk coresize stack_size max_transfer_input_mb max_transfer_output_mb",
    "the job starts as soon as it can after its time": "deferral_window deferral_prep_time",
    "the job gets any GPU": "gpus_minimum_capability gpus_maximum_capability"
    " gpus_minimum_runtime cuda_version",
    "output goes straight to its final files": "stream_output stream_error stream_input"
    " transfer_input transfer_output transfer_error erase_output_and_error_on_restart",
    "jobwise ends a job with SIGTERM, then SIGKILL": "kill_sig kill_sig_timeout remove_kill_sig"
    " hold_kill_sig",
    "the event log is always plain text": "log_xml",
}
_REFUSED = {
    "Start the container in a script.": "container_service_names docker_override_entrypoint",
    why.NO_DEFERRAL: "cron_minute cron_hour"
    " cron_day_of_month cron_month cron_day_of_week cron_prep_time cron_window",
    why.NO_STAGING: "output_destination output_directory transfer_plugins public_input_files"
    " checkpoint_destination",
    "": "grid_resource jar_files java_vm_args noop_job remote_initialdir vm_type vm_disk",
}
NOTED = {name: reason for reason, names in _NOTED.items() for name in names.split()}
REFUSED = {name: advice for advice, names in _REFUSED.items() for name in names.split()}
KNOWN = (*SIZE, *SHARED, *PER_TASK, *NOTED, *REFUSED)

_BY_SPELLING = {name.replace("_", ""): name for name in KNOWN} | {
    "args": "arguments",
    "env": "environment",
    "cmd": "executable",
    "iwd": "initialdir",
    "stdin": "input",
    "stdout": "output",
    "stderr": "error",
    "userlog": "log",
    "jobbatchname": "batch_name",
    "nodecount": "machine_count",
    "preferences": "rank",
    "prio": "priority",
    "jobmaxretries": "max_retries",
}


@lru_cache(maxsize=4096)
def command_of(key: str) -> str | None:
    if key in ("my.requestmemory", "my.requestcpus", "my.requestgpus"):  # the commands set these
        key = key[3:]
    return _BY_SPELLING.get(key.replace("_", ""))
