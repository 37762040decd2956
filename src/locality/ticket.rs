//! A partition's name, fit to send to another process.
//!
//! A ticket is the owner's identity, and the dataset id, index and version number that the owner's
//! catalog finds the partition by. It also carries the size and whether the partition is bound, so
//! that a scheduler can place a task without asking the owner.
//!
//! As bytes, a ticket is a version byte and then its fields in their order here. Later releases
//! must read those bytes, so changing or reordering a field needs a new version.

use super::executor::Executor;
use crate::error::{Error, ErrorKind, Result};
use crate::wire;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The version of a ticket's encoding, which is its first byte.
const FORMAT_VERSION: u8 = 1;

/// Names one version of one partition on one run of one executor. It holds no address, and keeps
/// nothing alive. Only its owner can [resolve](crate::Store::resolve) it.
///
/// ```
/// # let store = forebay::Store::builder().build()?;
/// # let partition = store.blobs("bytes")?.writer(0)?.finish()?;
/// fn send(_: impl serde::Serialize) {}
/// send(partition.ticket());
/// # Ok::<(), forebay::Error>(())
/// ```
///
/// A handle or a pin is an address, so sending one does not compile:
///
/// ```compile_fail,E0277
/// fn send(_: impl serde::Serialize) {}
/// fn task(pin: forebay::Pin) { send(pin) }
/// ```
///
/// ```compile_fail,E0277
/// fn send(_: impl serde::Serialize) {}
/// fn task(chunk: forebay::Chunk) { send(chunk) }
/// ```
///
/// ```compile_fail,E0277
/// fn send(_: impl serde::Serialize) {}
/// fn task(partition: forebay::Partition) { send(partition) }
/// ```
///
/// ```compile_fail,E0277
/// fn send(_: impl serde::Serialize) {}
/// fn task(dataset: forebay::Pods<u32>) { send(dataset) }
/// ```
///
/// ```compile_fail,E0277
/// fn send(_: impl serde::Serialize) {}
/// fn task(block: forebay::PodBlock<u32>) { send(block) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket {
    pub(crate) owner: Executor,
    pub(crate) dataset: u64,
    pub(crate) partition: u64,
    pub(crate) version: u64,
    pub(crate) bytes: u64,
    pub(crate) bound: bool,
}

impl Ticket {
    /// The executor that holds the partition.
    pub fn owner(&self) -> &Executor {
        &self.owner
    }

    /// The dataset's id on that executor.
    pub fn dataset_id(&self) -> u64 {
        self.dataset
    }

    /// The partition's index.
    pub fn index(&self) -> usize {
        self.partition.try_into().unwrap_or(usize::MAX)
    }

    /// The partition's version.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The version's encoded size when it was published: about what moving it would send, unless
    /// many of its rows are deleted.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether the partition cannot leave its owner.
    pub fn is_bound(&self) -> bool {
        self.bound
    }

    /// The ticket in a versioned form that every later release reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![FORMAT_VERSION];
        wire::encode(self, &mut bytes).expect("a ticket is only a short name and numbers");
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the bytes have a version that this release does not know, and
    /// [`ErrorKind::Corrupt`] if they are empty or do not decode.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let unreadable =
            |kind, why: &str| Error::new(kind, format!("a ticket cannot be read: {why}"));
        match bytes {
            [FORMAT_VERSION, rest @ ..] => {
                wire::decode(rest).map_err(|why| unreadable(ErrorKind::Corrupt, &why.to_string()))
            }
            [version, ..] => {
                let why =
                    format!("its version is {version}, and this release knows {FORMAT_VERSION}");
                Err(unreadable(ErrorKind::InvalidInput, &why))
            }
            [] => Err(unreadable(ErrorKind::Corrupt, "it is empty")),
        }
    }

    /// Fails unless the ticket was issued by `here`: with `WrongExecutor` if the names differ, and
    /// with `Restarted` if only the incarnations do.
    pub(crate) fn check_owner(&self, here: &Executor) -> Result<()> {
        if self.owner.name() != here.name() {
            let message = format!(
                "{self} cannot be read on {here}. Run the task there, or move the partition by export."
            );
            Err(Error::new(ErrorKind::WrongExecutor, message))
        } else if self.owner != *here {
            Err(Error::new(
                ErrorKind::Restarted,
                format!("{self} was lost when that executor restarted. Compute it again."),
            ))
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of dataset {} on {}", self.partition, self.dataset, self.owner)
    }
}
