"""The `snakemake` command, without the fixed 40 s that its Slurm executor first sleeps."""

import snakemake.cli
import snakemake_executor_plugin_slurm

snakemake_executor_plugin_slurm.common_settings.init_seconds_before_status_checks = 8
snakemake.cli.main()
