//! Many jobs at once, data of awkward shapes, and the process's resident size, all at full size.
//!
//! Each scenario runs in a process of its own, so that its peak resident size is its own too.
//!
//! `FOREBAY_LINEITEM=lineitem.parquet FOREBAY_TEST_DATA=DATA cargo bench -p forebay --bench company [NAME]`

mod costs;
mod dictionaries;
mod indexes;
mod process;
mod resident;
mod shuffle;
mod sort_and_group;
mod tables;
mod turns;

use std::process::{Command, ExitCode};

/// Tells a child process which scenario it is.
const SCENARIO_VARIABLE: &str = "FOREBAY_SCENARIO";

/// Each scenario's name, and the function that runs it and prints what it has measured.
const SCENARIOS: &[(&str, fn())] = &[
    // Scans and writers.
    ("scans", turns::scans),
    ("writers", turns::writers),
    ("writers_of_text", turns::writers_of_text),
    ("record_writers", turns::record_writers),
    // Tables of other shapes.
    ("sparse_columns", tables::sparse_columns),
    ("dense_columns", tables::dense_columns),
    ("turns_at_writing_numbers", tables::threads_take_turns_at_numbers),
    ("turns_at_writing_text", tables::threads_take_turns_at_text),
    ("turns_at_writing_wide_rows", tables::threads_take_turns_at_wide_rows),
    // Indexes that spill.
    ("many_partitions", indexes::many_partitions),
    ("many_columns", indexes::many_columns),
    ("droppable_partitions", indexes::droppable_partitions),
    // Dictionaries and small budgets.
    ("logs_in_small_budgets", dictionaries::logs_in_small_budgets),
    ("dictionaries_in_a_table", dictionaries::in_a_table),
    ("dictionaries_in_a_shuffle", dictionaries::in_a_shuffle),
    ("dictionaries_in_a_queue", dictionaries::in_a_queue),
    // Partitioned buffers.
    ("shuffle_beside_a_rival", shuffle::beside_a_rival),
    ("shuffle_drain", shuffle::drain_ten_times_the_partitions),
    ("shuffle_resident", shuffle::eight_threads_take_turns),
    ("turns_at_joining_batches", resident::threads_take_turns_at_joining_batches),
    ("turns_at_joining_records", resident::threads_take_turns_at_joining_records),
    ("turns_at_a_queue", resident::threads_take_turns_at_a_queue),
    // Sorting and grouping.
    ("turns_at_grouping", sort_and_group::threads_take_turns_at_grouping),
    ("turns_at_sorting", sort_and_group::threads_take_turns_at_sorting),
    ("sorter_address_space", sort_and_group::sorter_address_space),
    // The process limit.
    ("host_heap", process::host_heap_comes_and_goes),
    ("two_stores", process::two_stores_in_one_container),
    ("two_processes", process::two_processes_in_one_container),
    // Costs.
    ("replace_a_chunk", costs::replace_a_chunk),
    ("small_partitions", costs::small_partitions),
    ("revocable_holders", costs::revocable_holders),
];

fn main() -> ExitCode {
    if let Ok(wanted) = std::env::var(SCENARIO_VARIABLE) {
        SCENARIOS.iter().filter(|(name, _)| *name == wanted).for_each(|(_, run)| run());
        return ExitCode::SUCCESS;
    }
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let mut status = ExitCode::SUCCESS;
    for (name, _) in SCENARIOS.iter().filter(|it| it.0.contains(filter.as_deref().unwrap_or(""))) {
        let mut child = Command::new(std::env::current_exe().unwrap());
        if !child.env(SCENARIO_VARIABLE, name).status().unwrap().success() {
            println!("{name}: FAILED");
            status = ExitCode::FAILURE;
        }
    }
    status
}
