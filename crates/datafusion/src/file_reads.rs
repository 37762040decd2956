//! The object stores that a session gives out. Their reads are charged, and the remote ones are cached.
//!
//! A Parquet scan fetches all that it needs of a row group in one call of `ObjectStore::get_ranges`, and keeps that until
//! the row group has been read. It tells the memory pool nothing, and takes its object store while it is planned.
//! So what that call returns is charged until it is dropped, as far as there is room to spare. Cached
//! chunks make room for it.
//!
//! A query that writes files puts the same wrapper in front once more, only to count the parts of its own uploads.

use crate::error::failure;
use crate::pool::charge_what_is_spare;
use crate::remote::{RemoteCache, RemoteStore};
use crate::uploads::PartsInFlight;
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::object_store::{
    self, CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, path::Path,
};
use forebay::{Account, KIB, Reservation};
use futures::stream::BoxStream;
use std::{fmt, ops::Range, sync::Arc};
use url::Url;

/// A smaller read is not worth a visit to another thread.
const MIN_CHARGED_BYTES: usize = 256 * KIB;

/// Gives out the stores of another registry, each wrapped so that its reads are charged and cached.
#[derive(Debug)]
pub struct ChargedRegistry {
    pub(crate) inner: Arc<dyn ObjectStoreRegistry>,
    role: Role,
}

#[derive(Clone, Debug)]
enum Role {
    Session {
        account: Account,
        cache: Arc<RemoteCache>,
    },
    /// It is in front of a session's, for the files that one query writes.
    Writer(PartsInFlight),
}

impl ChargedRegistry {
    /// Charges an account below `parent`.
    pub fn new(
        inner: Arc<dyn ObjectStoreRegistry>,
        parent: &Account,
        cache: Arc<RemoteCache>,
    ) -> Result<Self> {
        let account = parent.child("file reads").open().map_err(failure)?;
        Ok(Self { inner, role: Role::Session { account, cache } })
    }

    /// One that only counts the `parts` of uploads.
    pub(crate) fn for_writer(inner: Arc<dyn ObjectStoreRegistry>, parts: PartsInFlight) -> Self {
        Self { inner, role: Role::Writer(parts) }
    }
}

impl ObjectStoreRegistry for ChargedRegistry {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.inner.register_store(url, store)
    }

    fn deregister_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.inner.deregister_store(url)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let inner = self.inner.get_store(url)?;
        let remote = match &self.role {
            Role::Session { cache, .. } => RemoteStore::new(cache, url, &inner),
            Role::Writer(_) => None,
        };
        Ok(Arc::new(SessionStore { inner, remote, role: self.role.clone() }))
    }
}

#[derive(Debug)]
struct SessionStore {
    inner: Arc<dyn ObjectStore>,
    /// `None` if it has no cache in front of it.
    remote: Option<RemoteStore>,
    role: Role,
}

/// One range's bytes, with the charge for all those of its call.
struct ChargedBytes {
    bytes: Bytes,
    _charge: Arc<Reservation>,
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl SessionStore {
    async fn read(&self, path: &Path, ranges: &[Range<u64>]) -> object_store::Result<Vec<Bytes>> {
        match &self.remote {
            Some(remote) => remote.get_ranges(path, ranges).await,
            None => self.inner.get_ranges(path, ranges).await,
        }
    }
}

#[async_trait]
impl ObjectStore for SessionStore {
    async fn get_ranges(
        &self,
        location: &Path,
        ranges: &[Range<u64>],
    ) -> object_store::Result<Vec<Bytes>> {
        let wanted = ranges.iter().map(|it| it.end.saturating_sub(it.start) as usize);
        let wanted = wanted.fold(0, usize::saturating_add);
        let account = match &self.role {
            Role::Session { account, .. } if wanted >= MIN_CHARGED_BYTES => account,
            _ => return self.read(location, ranges).await,
        };
        let charge = Arc::new(charge_what_is_spare(account, wanted).await);
        let charged = |bytes| Bytes::from_owner(ChargedBytes { bytes, _charge: charge.clone() });
        Ok(self.read(location, ranges).await?.into_iter().map(charged).collect())
    }

    async fn get_opts(
        &self,
        location: &Path,
        options: GetOptions,
    ) -> object_store::Result<GetResult> {
        match &self.remote {
            Some(remote) => remote.get_opts(location, options).await,
            None => self.inner.get_opts(location, options).await,
        }
    }

    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> object_store::Result<PutResult> {
        self.inner.put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        let upload = self.inner.put_multipart_opts(location, options).await?;
        Ok(match &self.role {
            Role::Session { .. } => upload,
            Role::Writer(parts) => parts.count(upload),
        })
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        self.inner.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        self.remote.as_ref().map_or_else(|| self.inner.list(prefix), |remote| remote.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        self.inner.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(
        &self,
        from: &Path,
        to: &Path,
        options: CopyOptions,
    ) -> object_store::Result<()> {
        self.inner.copy_opts(from, to, options).await
    }

    async fn rename_opts(
        &self,
        from: &Path,
        to: &Path,
        options: RenameOptions,
    ) -> object_store::Result<()> {
        self.inner.rename_opts(from, to, options).await
    }
}

impl fmt::Display for SessionStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
