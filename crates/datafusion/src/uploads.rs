//! Counts the parts of files that an object store has been given and has not yet stored.

use async_trait::async_trait;
use datafusion::object_store::{MultipartUpload, PutPayload, PutResult, Result, UploadPart};
use futures::FutureExt;
use tokio::sync::watch;

/// Clones share one count.
#[derive(Clone, Debug, Default)]
pub struct PartsInFlight(watch::Sender<usize>);

impl PartsInFlight {
    /// The same upload, with its parts counted here.
    pub fn count(&self, upload: Box<dyn MultipartUpload>) -> Box<dyn MultipartUpload> {
        Box::new(CountedUpload { upload, parts: self.clone() })
    }

    pub async fn until_at_most(&self, most: usize) {
        // That fails only if there is no sender, and this is one.
        _ = self.0.subscribe().wait_for(|&parts| parts <= most).await;
    }
}

/// Counts one part until it drops.
struct Part(PartsInFlight);

impl Drop for Part {
    fn drop(&mut self) {
        self.0.0.send_modify(|parts| *parts -= 1);
    }
}

#[derive(Debug)]
struct CountedUpload {
    upload: Box<dyn MultipartUpload>,
    parts: PartsInFlight,
}

#[async_trait]
impl MultipartUpload for CountedUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.parts.0.send_modify(|parts| *parts += 1);
        let part = Part(self.parts.clone());
        self.upload.put_part(data).inspect(move |_| drop(part)).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.upload.complete().await
    }

    async fn abort(&mut self) -> Result<()> {
        self.upload.abort().await
    }
}
