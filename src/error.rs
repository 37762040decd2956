//! The one error type.
//!
//! An [`Error`] has a kind for programs to match on, and a message for people that names the cause
//! and, where there is one, the next move. A refusal of memory also carries its figures as fields.

#[cfg(feature = "arrow")]
use crate::arrow::schema::ArrowError;
use std::{fmt, io, sync::Arc};

/// The result of anything in Forebay that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An account's limit leaves no room, and nothing more can be evicted.
    OutOfMemory,
    /// A single value, or a buffer's minimum, can never fit, however much is freed.
    TooLarge,
    /// The spill quota or the disk itself is full, or there is no disk to spill to.
    DiskFull,
    /// A system call failed.
    Io,
    /// Stored bytes are not those that were written.
    Corrupt,
    /// An argument or a setting makes no sense.
    InvalidInput,
    /// Data has another schema or type than its dataset.
    TypeMismatch,
    /// There is no such dataset, partition or column.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// The dataset or partition has been freed, or the scope has ended.
    Freed,
    /// A change has replaced that version of the partition. Look up the current one.
    Stale,
    /// The call would have waited for a thread that waits for this one, each inside an edit, a
    /// computation or a rebuild. Let that fail, and try it again.
    Deadlock,
    /// A ticket belongs to another executor, which the message names.
    WrongExecutor,
    /// A ticket is from before its executor restarted.
    Restarted,
    /// The partition is bound to its executor, and cannot be exported.
    Bound,
    /// A rebuild function gave another number of rows than the partition had.
    NotReproduced,
    /// The account, or one above it, has been aborted.
    Aborted,
    /// A wait ended because the account must first give revocable memory back.
    Revoked,
    /// An account was closed while it still held memory.
    Leak,
    /// A handle of one store was given to another.
    ForeignHandle,
    /// The caller's own code failed; see [`Error::external`].
    External,
}

impl ErrorKind {
    /// Whether memory or disk had no room: [`OutOfMemory`](Self::OutOfMemory),
    /// [`TooLarge`](Self::TooLarge) or [`DiskFull`](Self::DiskFull). An engine can map these to
    /// its own error for exhausted resources.
    pub fn is_exhaustion(self) -> bool {
        matches!(self, Self::OutOfMemory | Self::TooLarge | Self::DiskFull)
    }
}

/// An error with a [kind](Error::kind) to match on and a message that names the cause.
///
/// Clones are cheap, so every reader of a failed load can be told.
///
/// ```
/// use forebay::{ErrorKind, MIB, Store};
///
/// let store = Store::builder().memory(8 * MIB).build()?;
/// let error = store.account().reserve(9 * MIB).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::TooLarge);
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    shortage: Option<MemoryShortage>,
}

/// The figures of a request for memory that was refused; see [`Error::memory_shortage`].
///
/// Accounts are named by their [paths](crate::Account::path).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryShortage {
    /// The account that asked.
    pub account: String,
    /// The bytes that it asked for.
    pub requested: usize,
    /// The account whose limit was in the way: the one that asked, or one above it.
    pub limiting_account: String,
    /// That limit, in bytes. It may be on the total, on a kind or on a tag.
    pub limit: usize,
    /// Up to four accounts that held the most under that limit, from the largest down.
    pub largest_holders: Vec<MemoryHolder>,
}

/// One of the [largest holders](MemoryShortage::largest_holders) at a refusal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryHolder {
    /// The account's path.
    pub account: String,
    /// What it held itself, without the accounts below it.
    pub bytes: usize,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), source: None, shortage: None }))
    }

    pub(crate) fn with_shortage(mut self, shortage: MemoryShortage) -> Self {
        Arc::make_mut(&mut self.0).shortage = Some(shortage);
        self
    }

    /// The same error, with its kind, source and figures, in other words.
    pub(crate) fn reworded(mut self, message: String) -> Self {
        Arc::make_mut(&mut self.0).message = message;
        self
    }

    /// A failed system call. `doing` completes "could not ...".
    #[cold]
    pub(crate) fn io(doing: impl fmt::Display, cause: io::Error) -> Self {
        let kind = match cause.kind() {
            io::ErrorKind::StorageFull
            | io::ErrorKind::QuotaExceeded
            | io::ErrorKind::FileTooLarge => ErrorKind::DiskFull,
            io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            io::ErrorKind::UnexpectedEof => ErrorKind::Corrupt,
            _ => ErrorKind::Io,
        };
        let message = format!("could not {doing}: {cause}");
        Self(Arc::new(Details { kind, message, source: Some(Arc::new(cause)), shortage: None }))
    }

    /// Wraps the caller's own error, to return it from a function that Forebay calls. `?` does that
    /// for I/O and Arrow errors. One of Forebay's own comes back as it was.
    pub fn external(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let cause = match cause.into().downcast() {
            Ok(ours) => return *ours,
            Err(cause) => cause,
        };
        Self(Arc::new(Details {
            kind: ErrorKind::External,
            message: cause.to_string(),
            source: Some(cause.into()),
            shortage: None,
        }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Who asked for how much, under which limit, and who held the most.
    ///
    /// Every [`OutOfMemory`](ErrorKind::OutOfMemory) error of a request for memory has these
    /// figures, and so has a [`TooLarge`](ErrorKind::TooLarge) error of one that is above a limit.
    ///
    /// ```
    /// use forebay::{MIB, Store};
    ///
    /// let store = Store::builder().memory(8 * MIB).build()?;
    /// let _table = store.account().child("join").open()?.reserve(6 * MIB)?;
    /// let error = store.account().child("sort").open()?.reserve(3 * MIB).unwrap_err();
    ///
    /// let shortage = error.memory_shortage().unwrap();
    /// assert_eq!((&*shortage.account, shortage.requested), ("sort", 3 * MIB));
    /// assert_eq!((&*shortage.limiting_account, shortage.limit), ("store", 8 * MIB));
    /// assert_eq!(shortage.largest_holders[0].account, "join");
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn memory_shortage(&self) -> Option<&MemoryShortage> {
        self.0.shortage.as_ref()
    }

    /// The system's or the caller's error behind this one. The message already includes its text.
    pub fn inner(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.0.source.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.inner()?.source()
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::OutOfMemory => io::ErrorKind::OutOfMemory,
            ErrorKind::DiskFull => io::ErrorKind::StorageFull,
            ErrorKind::Corrupt => io::ErrorKind::InvalidData,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::external)
    }
}

#[cfg(feature = "arrow")]
impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(cause) => Self::external(cause),
            other => Self::external(other),
        }
    }
}

#[cfg(feature = "arrow")]
#[doc(hidden)]
impl From<forebay_columns::Error> for Error {
    #[cold]
    fn from(error: forebay_columns::Error) -> Self {
        let kind = match error.kind() {
            forebay_columns::ErrorKind::Corrupt => ErrorKind::Corrupt,
            forebay_columns::ErrorKind::InvalidInput => ErrorKind::InvalidInput,
            forebay_columns::ErrorKind::TooLarge => ErrorKind::TooLarge,
            forebay_columns::ErrorKind::TypeMismatch => ErrorKind::TypeMismatch,
        };
        Self::new(kind, error.to_string())
    }
}

#[cfg(feature = "arrow")]
impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}

/// A count of bytes as people read it, for messages.
pub(crate) fn size(bytes: usize) -> bytesize::ByteSize {
    bytesize::ByteSize(bytes as u64)
}
