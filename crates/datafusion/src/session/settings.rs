//! Fitting DataFusion's settings to a memory limit.

use crate::file_sinks::ROW_GROUP_DIVISOR;
use datafusion::common::config::{
    ConfigNonZeroUsize, ExecutionOptions, MaxRowGroupBytes, OptimizerOptions,
};
use datafusion::execution::cache::cache_manager::{
    DEFAULT_FILE_STATISTICS_MEMORY_LIMIT, DEFAULT_METADATA_CACHE_LIMIT,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionConfig;
use forebay::{KIB, MIB};

/// How much of the limit each of a plan's partitions needs. It has batches in flight that no pool
/// is told about, and its operators have minimums to meet.
const BYTES_PER_PARTITION: usize = 32 * MIB;
/// A sort may set aside the limit divided by this for merging its spill files.
const MERGE_MEMORY_DIVISOR: usize = 128;

/// From this limit on, files are written with DataFusion's own settings.
const LIMIT_FOR_STOCK_WRITERS: usize = 1024 * MIB;
/// How much of a lower limit each file that is being written needs, with its row group and its buffer.
const BYTES_PER_OUTPUT_FILE: usize = 256 * MIB;

/// A join's build side is shared by all its partitions if it takes at most this, and the limit divided by
/// `SHARED_BUILD_DIVISOR`. One thread builds it, which takes a few milliseconds.
const MAX_SHARED_BUILD_BYTES: usize = 8 * MIB;
const SHARED_BUILD_DIVISOR: usize = 16;
/// The first stage of a grouping has room for about one group for so much of the limit.
const LIMIT_PER_FIRST_STAGE_GROUP: usize = 4 * KIB;

/// DataFusion's caches of footers and of files' statistics may take the limit divided by these.
const FOOTERS_DIVISOR: usize = 16;
const FILE_STATISTICS_DIVISOR: usize = 64;

/// Lowers the limits of DataFusion's caches of what it knows about files, unless the user has set them. Those caches
/// are on the heap, and cannot be asked for memory.
pub fn fit_file_caches_to(runtime: &RuntimeEnv, limit: usize) {
    let footers = runtime.cache_manager.get_file_metadata_cache();
    if footers.cache_limit() == DEFAULT_METADATA_CACHE_LIMIT {
        footers.update_cache_limit(DEFAULT_METADATA_CACHE_LIMIT.min(limit / FOOTERS_DIVISOR));
    }
    if let Some(statistics) = runtime.cache_manager.get_file_statistic_cache()
        && statistics.cache_limit() == DEFAULT_FILE_STATISTICS_MEMORY_LIMIT
    {
        statistics.update_cache_limit(
            DEFAULT_FILE_STATISTICS_MEMORY_LIMIT.min(limit / FILE_STATISTICS_DIVISOR),
        );
    }
}

pub fn fitted_to(config: SessionConfig, limit: usize) -> SessionConfig {
    let partitions = partitions_within(config.target_partitions(), limit);
    let config = without_copied_top_k(config);
    let config = with_merge_memory_within(with_writers_within(config, limit), limit);
    with_thresholds_for(config, limit).with_target_partitions(partitions)
}

/// DataFusion copies a window's top-k below the exchange, where it can drop rows that the window needs.
pub fn without_copied_top_k(mut config: SessionConfig) -> SessionConfig {
    config.options_mut().optimizer.enable_topk_repartition = false;
    config
}

/// Changes two of the planner's and the operators' thresholds, unless the user has.
fn with_thresholds_for(mut config: SessionConfig, limit: usize) -> SessionConfig {
    let options = config.options_mut();
    // Only a shared build side hands its keys to a scan. One that is larger than was thought can spill.
    let shared_bytes = &mut options.optimizer.hash_join_single_partition_threshold;
    if *shared_bytes == OptimizerOptions::default().hash_join_single_partition_threshold {
        *shared_bytes = (limit / SHARED_BUILD_DIVISOR).clamp(*shared_bytes, MAX_SHARED_BUILD_BYTES);
    }
    // A first stage that merges nothing should give up. It never finds that out if it is full before it has
    // looked at this many rows.
    let trial_rows = &mut options.execution.skip_partial_aggregation_probe_rows_threshold;
    if *trial_rows == ExecutionOptions::default().skip_partial_aggregation_probe_rows_threshold {
        *trial_rows = (limit / LIMIT_PER_FIRST_STAGE_GROUP).min(*trial_rows);
    }
    config
}

/// How many of `wanted` partitions can run at once within `limit` bytes. It is at least one.
pub fn partitions_within(wanted: usize, limit: usize) -> usize {
    wanted.min(limit / BYTES_PER_PARTITION).max(1)
}

/// Lowers what each sort sets aside for its merge to a small part of `limit`.
pub fn with_merge_memory_within(config: SessionConfig, limit: usize) -> SessionConfig {
    let for_merges =
        config.options().execution.sort_spill_reservation_bytes.min(limit / MERGE_MEMORY_DIVISOR);
    config.with_sort_spill_reservation_bytes(for_merges)
}

/// Lowers what the writers of files hold at once, if `limit` is too low for DataFusion's defaults.
fn with_writers_within(mut config: SessionConfig, limit: usize) -> SessionConfig {
    if limit >= LIMIT_FOR_STOCK_WRITERS {
        return config;
    }
    let execution = &mut config.options_mut().execution;
    let files = execution.minimum_parallel_output_files.get().min(limit / BYTES_PER_OUTPUT_FILE);
    execution.minimum_parallel_output_files =
        ConfigNonZeroUsize::try_new(files.max(1)).expect("it is not zero");
    // Only the writer that encodes one column after another can end a row group by its size.
    execution.parquet.allow_single_file_parallelism = false;
    let row_group_bytes = MaxRowGroupBytes::try_new(limit / ROW_GROUP_DIVISOR).ok();
    execution.parquet.max_row_group_bytes =
        execution.parquet.max_row_group_bytes.or(row_group_bytes);
    config
}
