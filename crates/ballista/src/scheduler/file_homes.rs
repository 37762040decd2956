//! Sending a remote file's tasks to the same executor each time, where it is cached.
//!
//! Each file, or part of one, ranks the executors by a hash of the two, which is *rendezvous hashing*. The first is its
//! *home*. An executor that joins or is lost changes the homes of only its own share of the files. These are pure
//! functions of a plan and the executors' names, which stay the same across a restart.

use crate::plan::remote_scans;
use ballista_scheduler::state::task_builder::restrict_plan_to_partitions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use forebay_datafusion::internal::{PlanRef, remote_scan_of};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// Stands for a file, or a part of one.
#[derive(Clone, Copy, Debug)]
pub struct FileKey(u64);

impl FileKey {
    fn of(file: &PartitionedFile) -> Self {
        Self(hash((file.path(), file.range().0)))
    }

    /// The file prefers the executor for which this is highest.
    pub fn liking_for(self, executor_name: &str) -> u64 {
        hash((self.0, executor_name))
    }
}

/// It has no random seed, so a scheduler that has restarted gives the same.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// Deals the files of each scan out to its partitions again, so that those of one partition have one home.
pub fn group_files_by_home(plan: PlanRef, executor_names: &[&str]) -> Result<PlanRef> {
    let regroup = |node: PlanRef| {
        Ok(match remote_scan_of(&node).and_then(|scan| regrouped(scan, executor_names)) {
            Some(scan) => Transformed::yes(DataSourceExec::from_data_source(scan) as _),
            None => Transformed::no(node),
        })
    };
    plan.transform_up(regroup).data()
}

/// `None` if the plan relies on the groups, or has too few of them.
fn regrouped(scan: &FileScanConfig, executor_names: &[&str]) -> Option<FileScanConfig> {
    if scan.preserve_order || !scan.output_ordering.is_empty() || scan.output_partitioning.is_some()
    {
        return None;
    }
    let mut by_home = BTreeMap::<_, Vec<_>>::new();
    for file in scan.file_groups.iter().flat_map(FileGroup::iter) {
        let home = executor_names.iter().max_by_key(|name| FileKey::of(file).liking_for(name))?;
        by_home.entry(home).or_default().push(file.clone());
    }
    // Each home has one group. Each further one goes to the home that has most bytes in each of its own.
    let bytes_of =
        |files: &[PartitionedFile]| files.iter().map(PartitionedFile::effective_size).sum::<u64>();
    let mut homes = Vec::from_iter(by_home.into_values().map(|files| (bytes_of(&files), files, 1)));
    for _ in 0..scan.file_groups.len().checked_sub(homes.len())? {
        let fullest = homes
            .iter_mut()
            .max_by_key(|(bytes, files, groups)| (files.len() > *groups, bytes / *groups as u64));
        fullest?.2 += 1;
    }
    let mut scan = scan.clone();
    scan.file_groups.clear();
    for (_, mut files, groups) in homes {
        files.sort_by_key(|file| Reverse(file.effective_size()));
        let dealt = |group| files.iter().skip(group).step_by(groups).cloned().collect();
        scan.file_groups.extend((0..groups).map(dealt).map(FileGroup::new));
    }
    Some(scan)
}

/// For each of a stage's partitions, the largest remote file that it reads. One that all of them read, as in a
/// join's build side, counts only if the stage has one partition.
pub fn main_files(plan: &PlanRef, partition_count: usize) -> Result<Vec<Option<FileKey>>> {
    if remote_scans(plan).is_empty() {
        return Ok(vec![None; partition_count]);
    }
    let common = restrict_plan_to_partitions(plan.clone(), &[])?;
    let is_own =
        Vec::from_iter(remote_scans(&common).iter().map(|scan| scan.file_groups.is_empty()));
    let main_file = |partition| {
        let cut = restrict_plan_to_partitions(plan.clone(), &[partition])?;
        let files = remote_scans(&cut).into_iter().zip(&is_own).flat_map(|(scan, is_own)| {
            scan.file_groups.iter().flat_map(FileGroup::iter).map(move |file| (is_own, file))
        });
        let main = files.max_by_key(|&(is_own, file)| (is_own, file.effective_size(), file.path()));
        Ok(main
            .filter(|(is_own, _)| **is_own || partition_count == 1)
            .map(|(_, file)| FileKey::of(file)))
    };
    (0..partition_count).map(main_file).collect()
}
