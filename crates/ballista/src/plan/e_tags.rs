//! The node that carries the ETags of a scan's files, which DataFusion leaves out of a serialised plan.
//!
//! With them an executor can tell that a file is not the one which the job was planned for, and so all of the job's
//! tasks read one version. The scheduler puts the node above each scan of remote files, and the executor takes it out.

use super::unary::{UnaryExec, UnaryOperator};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use forebay_datafusion::internal::{BatchStream, PlanRef, remote_scan_of};
use std::sync::Arc;

/// One for each file that the task reads, in order. It is empty for a file that has none.
#[derive(Debug)]
pub struct FileETags(pub Vec<String>);

impl UnaryOperator for FileETags {
    const NAME: &str = "ForebayETagsExec";

    fn execute(&self, _: &PlanRef, _: usize, _: Arc<TaskContext>) -> Result<BatchStream> {
        internal_err!("an executor takes this node out of its plan")
    }
}

/// The scans of remote files in `plan`, from left to right.
pub fn remote_scans(plan: &PlanRef) -> Vec<&FileScanConfig> {
    let below = plan.children().into_iter().flat_map(remote_scans);
    remote_scan_of(plan).into_iter().chain(below).collect()
}

/// Adds the nodes to a stage's `plan`, for a task that Ballista will cut it down to `task_plan` for.
pub fn attach_e_tags(plan: PlanRef, task_plan: &PlanRef) -> Result<PlanRef> {
    let mut scans = remote_scans(task_plan).into_iter();
    let attach = |node: PlanRef| {
        let Some(scan) = remote_scan_of(&node).and_then(|_| scans.next()) else {
            return Ok(Transformed::no(node));
        };
        let files = scan.file_groups.iter().flat_map(FileGroup::iter);
        let e_tags = FileETags(
            files.map(|file| file.object_meta.e_tag.clone().unwrap_or_default()).collect(),
        );
        Ok(Transformed::new(
            UnaryExec::<FileETags>::plan(e_tags, node),
            true,
            TreeNodeRecursion::Jump,
        ))
    };
    plan.transform_down(attach).data()
}

/// Takes the nodes out, and gives each file its ETag back.
pub fn restore_e_tags(plan: PlanRef) -> Result<PlanRef> {
    let restore = |node: PlanRef| {
        let Some(UnaryExec::<FileETags> { operator, input, .. }) = node.downcast_ref() else {
            return Ok(Transformed::no(node));
        };
        let scan = remote_scan_of(input)
            .ok_or_else(|| internal_datafusion_err!("ETags came without a scan"))?;
        let (mut scan, mut e_tags) = (scan.clone(), operator.0.iter());
        for group in &mut scan.file_groups {
            for index in 0..group.len() {
                group[index].object_meta.e_tag = e_tags.next().filter(|it| !it.is_empty()).cloned();
            }
        }
        Ok(Transformed::yes(DataSourceExec::from_data_source(scan) as _))
    };
    plan.transform_up(restore).data()
}
