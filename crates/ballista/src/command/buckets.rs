//! The object stores of both commands: local files, and `s3://` buckets as the `AWS_…` variables describe them.

use datafusion::error::Result;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use object_store::{ObjectStore, aws::AmazonS3Builder};
use std::sync::Arc;
use url::Url;

/// Makes a bucket's client when it is first asked for, and keeps it, with its connections, for all sessions.
#[derive(Debug, Default)]
pub struct Buckets(DefaultObjectStoreRegistry);

impl Buckets {
    pub fn new_runtime(self: &Arc<Self>) -> Result<Arc<RuntimeEnv>> {
        RuntimeEnvBuilder::new().with_object_store_registry(self.clone()).build_arc()
    }
}

impl ObjectStoreRegistry for Buckets {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if let ("s3", Some(bucket), Err(_)) = (url.scheme(), url.host_str(), self.0.get_store(url))
        {
            self.0.register_store(
                url,
                Arc::new(AmazonS3Builder::from_env().with_bucket_name(bucket).build()?),
            );
        }
        self.0.get_store(url)
    }
}
