//! Checking that the version of a file which a query reads is the one that it was planned for.
//!
//! A plan holds a file's size, the parts that it is split into, and a Parquet file's statistics. With any other
//! version, those would lose rows.

use super::planning::forget_listings;
use super::scope::{
    QueryFiles, VERSIONS_AT_ONCE, may_be_same_version, version_in, with_version_in_time,
};
use datafusion::common::exec_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::{Error, ObjectMeta};
use datafusion::physical_optimizer::pruning::FilePruner;
use datafusion::physical_plan::metrics::Count;
use forebay_objects::{CachingStore, ObjectVersion};
use futures::future::join_all;
use std::{iter, sync::Arc};

/// The check for the files of one scan.
pub struct VersionCheck {
    pub query: Arc<QueryFiles>,
    pub snapshot: CachingStore,
    pub runtime: Arc<RuntimeEnv>,
    pub source: Arc<dyn FileSource>,
    /// Whether it reads Parquet in DataFusion's usual way. A user's own reader may not use the store at all.
    pub is_usual_parquet: bool,
}

impl VersionCheck {
    /// Fails if the file has changed. Otherwise makes it name its version, if it has one that matters.
    ///
    /// `upcoming` gives so many of the files that come next, which then share the round trip.
    pub async fn check(
        &self,
        file: &mut PartitionedFile,
        upcoming: impl FnOnce(usize) -> Vec<PartitionedFile>,
    ) -> Result<Option<Arc<ObjectVersion>>> {
        if !self.is_needed_for(file) {
            return Ok(None);
        }
        let path = file.path().clone();
        if !self.snapshot.knows_version(&path) && self.query.is_first_to_ask(&path) {
            let mut upcoming = upcoming(VERSIONS_AT_ONCE - 1);
            upcoming
                .retain(|file| self.is_needed_for(file) && self.query.is_first_to_ask(file.path()));
            let paths = iter::once(&path).chain(upcoming.iter().map(PartitionedFile::path));
            // Any error comes again in its file's turn.
            join_all(Vec::from_iter(paths.map(|path| version_in(&self.snapshot, path)))).await;
        }
        match version_in(&self.snapshot, &path).await {
            Ok(Some(version)) if may_be_same_version(&file.object_meta, version.meta()) => {
                file.object_meta =
                    with_version_in_time(ObjectMeta { location: path, ..version.meta().clone() });
                Ok(Some(version))
            }
            Ok(Some(_)) | Err(Error::NotFound { .. }) => {
                forget_listings(&self.runtime, [&path]);
                exec_err!(
                    "{path} has been replaced or deleted since it was listed: run the query again"
                )
            }
            other => Ok(other?),
        }
    }

    /// Whether the plan holds anything of the file's contents, and the file may have to be read.
    fn is_needed_for(&self, file: &PartitionedFile) -> bool {
        let is_ruled_out = || {
            let schema = self.source.table_schema().file_schema();
            FilePruner::try_new(self.source.filter()?, schema, file, Count::new())?
                .should_prune()
                .ok()
        };
        let is_split_text = file.range.is_some() && self.source.file_type() != "parquet";
        (self.is_usual_parquet || is_split_text) && is_ruled_out() != Some(true)
    }
}
